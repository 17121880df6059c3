import pytest

from tests.core.checking.toy import Repository


@pytest.fixture
def toy(tmp_path):
    return Repository(tmp_path / "project")
