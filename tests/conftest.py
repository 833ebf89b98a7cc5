import os

# Tests run side by side, and spinning thread pools would slow each other many times over.
os.environ["OMP_NUM_THREADS"] = "1"
# The S3 test must never pick up real credentials, or go looking for any.
os.environ |= {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

import pytest
from support import Repo


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    """A small experiment repo after `dvc repro` and a commit."""
    repo = Repo.create(tmp_path_factory.mktemp("baseline") / "repo")
    repo.dvc("repro")
    repo.commit()
    return repo


@pytest.fixture
def repo(baseline, tmp_path):
    return baseline.copy(tmp_path / "repo")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
