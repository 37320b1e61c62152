"""Fixtures of the project's own tests. tests/device loads this file too, so it needs no development package."""

import os
from pathlib import Path

import pytest

CAPTURES = Path(__file__).parents[2] / "shared" / "captures"


def _need(path, what):
    if path and Path(path).exists():
        return Path(path)
    if os.environ.get("PYTEST_JETSON_TEST_EVERYTHING"):
        pytest.fail(f"{what}, and this run must not skip", pytrace=False)
    pytest.skip(what)


@pytest.fixture(scope="session")
def need():
    """Gives a path, or skips with the reason where it is missing."""
    return _need


@pytest.fixture(scope="session")
def captures():
    if not CAPTURES.is_dir():
        pytest.skip(f"the captures from real boards are not at {CAPTURES}")
    return CAPTURES


@pytest.fixture(scope="session")
def tools():
    """Finds a program that .ci/tools has installed."""
    folder = Path(os.environ.get("PYTEST_JETSON_TOOLS") or Path.home() / ".cache" / "pytest-jetson-ci")
    return lambda name, program: _need(folder / name / "bin" / program, f"{name} is not installed: run .ci/tools")


@pytest.fixture(scope="session")
def model_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def tiny(model_cache, monkeypatch):
    from pytest_jetson.models.sources import open_model

    monkeypatch.setenv("XDG_CACHE_HOME", str(model_cache))
    return open_model("synthetic:tiny", Path())


@pytest.fixture
def lab(pytester, tiny, monkeypatch):
    from tests.support.lab import Lab

    return Lab(pytester, monkeypatch)


@pytest.fixture
def cli(capsys):
    from tests.support.command import Command

    return Command(capsys)
