"""The option table."""

from argparse import Namespace

import pytest

from pytest_jetson.records.limits import LIMITS

FIXTURES = frozenset({"jetson", "load_gguf", "jetson_monitor", "jetson_benchmark", "jetson_beside", "jetson_server"})

# A name, what its value is called (nothing for a switch), and its help.
_OPTIONS = (
    ("mode", "MODE[,MODE...]", "set, verify and restore power modes, by name or id; all: those that need no reboot"),
    ("clocks", "", "lock the clocks with jetson_clocks for the run"),
    ("save", "", "record the baselines that are missing, and gate the rest"),
    ("update", "", "replace the selected tests' baselines"),
    ("baselines", "DIR", "where baselines are kept (baselines/ under the rootdir)"),
    ("board-label", "NAME", "this board's name in baselines and records, for units of one module that differ"),
    ("engine", "ENGINE", "python[:INTERPRETER], llama-bench[:PATH], llama-server[:PATH] or ollama[:PATH] (python)"),
    ("against", "ENGINE", "an old engine to compare with, live, in place of a baseline"),
    ("json", "FILE", "write the run record, after every test"),
    ("resume", "", "keep what the --jetson-json record has finished, and run only the rest"),
    ("html", "FILE", "write the HTML report"),
    ("root", "DIR", "where the board's /sys, /proc, /etc, /var and /run are (PYTEST_JETSON_ROOT, or /)"),
    ("sim", "BOARD", "use a simulated board such as orin-nano-super, with real llama.cpp on this CPU"),
    ("bus-width", "BITS", "the memory bus width of a module that is not known"),
    ("bandwidth", "GB/s", "the memory bandwidth, in place of the live or measured one"),
)


def flag(name: str) -> str:
    return f"--jetson-{name.replace('_', '-')}"


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("jetson", "LLM performance gates on NVIDIA Jetsons (write --option=VALUE)")
    for name, metavar, text in _OPTIONS:
        if metavar:
            group.addoption(flag(name), metavar=metavar, help=text)
        else:
            group.addoption(flag(name), action="store_true", default=None, help=text)
    for name, limit in LIMITS.items():
        group.addoption(flag(name), metavar="VALUE", help=limit.help.replace("%", "%%"))
        parser.addini(f"jetson_{name}", limit.help)


def runs_tests(option: Namespace) -> bool:
    listings = (
        *("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test"),
        *("help", "version", "markers", "cacheshow"),
    )
    return not any(getattr(option, name, None) for name in listings)


def any_given(config: pytest.Config) -> bool:
    return any(name.startswith("jetson_") and value not in (None, []) for name, value in vars(config.option).items())
