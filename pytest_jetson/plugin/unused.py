"""Finds baselines that no test uses any more. A test that was merely not selected still uses its own."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.store.baselines import read_label


def unused_baselines(
    config: pytest.Config, files: Iterable[Path], collected: Collection[str], used: Mapping[str, Collection[str]]
) -> Iterator[Path]:
    """`used` has the measurement names of each test that passed in these files' mode."""
    partial = config.getoption("lf", False) or any("::" in argument for argument in config.args)
    whole_files = set() if partial else {test.partition("::")[0] for test in collected}
    for path in files:
        with suppress(JetsonError):
            test, name = read_label(path)
            file = test.partition("::")[0]
            if test in used:
                unused = name not in used[test]
            else:
                unused = test not in collected and (file in whole_files or not (config.rootpath / file).exists())
            if unused:
                yield path
