"""Reads a run record without its traces and predictions, which are most of its bytes. For those who read hundreds."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from pytest_jetson.errors import JetsonError
from pytest_jetson.records.results import RunRecord
from pytest_jetson.store import wire
from pytest_jetson.store.codec import from_wire, read_bytes
from pytest_jetson.store.runs import LARGEST_RECORD_BYTES, read_run


# Each of these fields is given a key that no file has, so the decoder skips the real one and keeps the default.
class _Telemetry(wire.Telemetry, kw_only=True):
    timeline: None = field(default=None, name="no timeline")


class _Measurement(wire.Measurement, kw_only=True):
    telemetry: _Telemetry | None = None
    fingerprint: tuple[()] = field(default=(), name="no fingerprint")
    long_fingerprint: tuple[()] = field(default=(), name="no long_fingerprint")
    token_ms: tuple[()] = field(default=(), name="no token_ms")


class _Result(wire.Result, kw_only=True):
    measurement: _Measurement | None = None
    against: _Measurement | None = None


class _RunRecord(wire.RunRecord, kw_only=True):
    format: Literal[1]
    results: Annotated[tuple[_Result, ...], Meta(max_length=wire.MOST_RESULTS)]


def read_outline(path: Path) -> RunRecord:
    """Accepts and refuses what `read_run` does, but for damage inside what it skips."""
    if not path.is_file():  # A pipe can be read only once.
        return read_run(path)
    try:
        outline = msgspec.json.decode(read_bytes(path, LARGEST_RECORD_BYTES), type=_RunRecord)
        return from_wire(outline, RunRecord)
    except (msgspec.DecodeError, ValueError, RecursionError, JetsonError):
        return read_run(path)  # It names the cause.
