"""Run records on disk."""

import json
from dataclasses import replace
from pathlib import Path

from pytest_jetson.atomic import write_output
from pytest_jetson.errors import JetsonError, naming
from pytest_jetson.records.results import Result, RunRecord
from pytest_jetson.records.units import MIB
from pytest_jetson.store import wire
from pytest_jetson.store.codec import from_plain, parse_json, read_bytes, to_plain

LARGEST_RECORD_BYTES = 128 * MIB


def read_run(path: Path) -> RunRecord:
    with naming(f"cannot read the run record {path}"):
        return from_plain(parse_json(read_bytes(path, LARGEST_RECORD_BYTES)), wire.RunRecord, RunRecord)


class RunWriter:
    """Writes a growing record again and again, encoding each result only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[int, tuple[Result, str]] = {}

    def write(self, run: RunRecord) -> None:
        self._lines = {
            id(result): self._lines.get(id(result))
            or (result, json.dumps(to_plain(result, wire.Result), allow_nan=False))
            for result in run.results
        }
        head = {"format": wire.FORMAT, **to_plain(replace(run, results=()), wire.RunRecord)}
        del head["results"]
        results = ",\n".join(self._lines[id(result)][1] for result in run.results)
        try:
            write_output(self.path, f'{json.dumps(head)[:-1]}, "results": [\n{results}\n]}}\n')
        except OSError as error:
            raise JetsonError(f"cannot write the run record {self.path}: {error.strerror}") from None
