import functools

import pytest

from tests.core.checking.scripts import Script
from tests.core.checking.toy import Repository


@pytest.fixture
def toy(tmp_path):
    return Repository(tmp_path / "project")


@pytest.fixture
def script(tmp_path):
    return functools.partial(Script, tmp_path / "project")
