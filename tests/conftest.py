"""Keeps every test, and every process that a test starts, off the network and out of the real home."""

import os

import pytest

import support
from warm_and_run_engines.sandbox import OFFLINE_ENV, Sandbox

AMBIENT = ("WARM_AND_RUN_", "DBT_", "DATABRICKS_", "SNOWFLAKE_", "GOOGLE_", "ARM_", "XDG_", "GITHUB_")

for name in [name for name in os.environ if name.startswith(AMBIENT)]:
    del os.environ[name]
os.environ.update(OFFLINE_ENV)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    home = str(tmp_path_factory.mktemp("home"))
    monkeypatch.setenv("HOME", home)
    monkeypatch.chdir(tmp_path)
    yield
    support.end_processes(home)


@pytest.fixture
def sandbox():
    with Sandbox() as running:
        yield running
