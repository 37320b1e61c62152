"""What every pytest run loads: the options, the fixtures, and the few hooks that wake the rest."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import pytest

from pytest_jetson.plugin.options import FIXTURES, add_options, any_given

if TYPE_CHECKING:
    from pytest_jetson.plugin.handles import Jetson, Model, Monitoring
    from pytest_jetson.plugin.hooks import JetsonPlugin
    from pytest_jetson.plugin.item import ItemState

CASE: pytest.StashKey[ItemState] = pytest.StashKey()
_CALLING: pytest.StashKey[bool] = pytest.StashKey()
_RUN: pytest.StashKey[JetsonPlugin] = pytest.StashKey()


def active_run(config: pytest.Config) -> JetsonPlugin:
    if _RUN not in config.stash:
        from pytest_jetson.plugin.hooks import JetsonPlugin

        config.stash[_RUN] = JetsonPlugin.start(config)
    return config.stash[_RUN]


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "jetson(**limits): limits for this test, such as decode_tolerance='3%'")
    if any_given(config) and not config.option.help:
        active_run(config)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None, None, None]:
    used = any(FIXTURES.intersection(getattr(item, "fixturenames", ())) for item in items)
    # An xdist worker cannot report a usage error. Its tests say what is wrong instead.
    if _RUN not in config.stash and (not used or hasattr(config, "workerinput")):
        return (yield)
    with active_run(config).selecting(items):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    error = None
    item.stash[_CALLING] = True
    try:
        if CASE in item.stash:
            item.stash[CASE].stop_if_refused()
        yield
    except BaseException as raised:
        error = raised
    finally:
        item.stash[_CALLING] = False
    if CASE in item.stash:
        item.stash[CASE].conclude(error)
    if error is not None:
        raise error


def is_calling(item: pytest.Item) -> bool:
    return item.stash.get(_CALLING, False)


def _case(request: pytest.FixtureRequest) -> ItemState:
    if hasattr(request.config, "workerinput"):
        from pytest_jetson.plugin.config import NO_XDIST

        pytest.fail(NO_XDIST, pytrace=False)
    case = active_run(request.config).case_of(request.node)
    if is_calling(request.node):  # Asked for by getfixturevalue, in the middle of the test.
        case.stop_if_refused()
    return case


@pytest.fixture
def jetson(request: pytest.FixtureRequest) -> Jetson:
    """The board in its verified mode: .module, .mode, .bandwidth_gb_s and .is_jetson."""
    from pytest_jetson.plugin.handles import Jetson

    state = _case(request).bench.state
    return Jetson(state.module, state.mode, state.bandwidth_gb_s, state.is_jetson)


@pytest.fixture
def load_gguf(request: pytest.FixtureRequest) -> Callable[..., Model]:
    """load_gguf(source, n_ctx=..., ...) gives a model that fits, with .measure(), .request() and .soak()."""
    from pytest_jetson.plugin.handles import load_model

    case = _case(request)

    def load(source: str | os.PathLike[str], **settings: object) -> Model:
        return load_model(case, source, settings)

    load.__qualname__ = "load_gguf"
    return load


@pytest.fixture
def jetson_monitor(request: pytest.FixtureRequest) -> Monitoring:
    """`with jetson_monitor():` puts any code under the throttling and memory gates."""
    from pytest_jetson.plugin.handles import Monitoring

    return Monitoring(_case(request))
