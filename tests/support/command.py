"""Runs the pytest-jetson command in this process."""

import json
from typing import NamedTuple

from pytest_jetson.cli import main


class Said(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def codes(self):
        return {finding["code"] for result in self.json.get("results", [self.json]) for finding in result["findings"]}


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words):
        self._capsys.readouterr()
        return Said(main(list(map(str, words))), *self._capsys.readouterr())
