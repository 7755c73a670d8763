"""Keeps every test, and every process that a test starts, off the network and out of the real home."""

import pytest

import support
from warm_and_run_engines.sandbox import Sandbox

support.go_offline()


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
