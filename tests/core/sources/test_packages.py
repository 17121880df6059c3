import importlib.metadata
import sys

from packaging.utils import canonicalize_name

from rlharness_core.sources.packages import installed_packages


def test_they_are_those_that_the_standard_library_finds():
    names = {canonicalize_name(each.name) for each in importlib.metadata.distributions()}
    assert installed_packages(sys.path) == {n: importlib.metadata.version(n) for n in names}
