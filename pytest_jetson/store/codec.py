"""Records to JSON and back, by way of the wire format."""

import json
import re
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from pytest_jetson.errors import JetsonError
from pytest_jetson.records.units import format_bytes
from pytest_jetson.records.workload import Workload
from pytest_jetson.store import wire
from pytest_jetson.store.wire import FORMAT
from pytest_jetson.workloads import WORKLOADS

T = TypeVar("T")


def to_plain(record: object, wire_type: Any) -> Any:
    """Dicts and lists. What was not measured is absent, not null."""
    return _without_none(msgspec.to_builtins(msgspec.convert(record, wire_type, from_attributes=True)))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return [_without_none(item) for item in value]
    return value


def from_plain(fields: Any, wire_type: type, record_type: type[T]) -> T:
    """A whole file's content. An error names the cause, and the caller the file."""
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise JetsonError('it does not say "format": 1, so it is no file of pytest-jetson')
    if version > FORMAT:
        raise JetsonError(f"it is in format {version}, and this version reads up to {FORMAT}. Upgrade pytest-jetson")
    try:
        return from_wire(msgspec.convert(fields, wire_type), record_type)
    except msgspec.ValidationError as error:
        raise JetsonError(f"it has a missing or mistyped field: {str(error)[-300:]}") from None


def from_wire(struct: msgspec.Struct, record_type: type[T]) -> T:
    return msgspec.convert(struct, record_type, from_attributes=True, dec_hook=_workload)


def _workload(_: type, stored: wire.Workload) -> Workload:
    """The one type that msgspec cannot build by itself, since `method` chooses the class."""
    if not (kind := WORKLOADS.get(stored.method)):
        raise JetsonError(f"it has a workload {stored.method!r} that this version does not know. Upgrade pytest-jetson")
    return msgspec.convert(stored, kind, from_attributes=True)


def readable_json(data: object) -> str:
    """Indented, with each list of numbers on one line, so that a diff shows one line a figure."""
    text = json.dumps(data, indent=2, allow_nan=False, ensure_ascii=False)
    return re.sub(r"\[\n[-+.,\deE\s]+\]", lambda found: f"[{' '.join(found[0][1:-1].split())}]", text) + "\n"


def read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # A pipe has none, so there the read is bounded.
            if size <= most_bytes and len(data := file.read(-1 if size else most_bytes + 1)) <= most_bytes:
                return data
    except OSError as error:
        raise JetsonError(error.strerror or str(error)) from None
    raise JetsonError(f"it is larger than {format_bytes(most_bytes)}, the limit for such a file")


def parse_json(data: bytes) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise JetsonError(f"it holds {constant}, which is no measurement")

    if not data or data.isspace():
        raise JetsonError("it is empty")
    if not data[:4096].lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith((b"{", b"<<<<<<<")):
        raise JetsonError("it is not valid JSON, or no JSON object: it does not start with {")
    # A record has one object or array in a hundred bytes or more. Each takes 64 bytes of memory, however empty.
    if (containers := data.count(b"{") + data.count(b"[")) > max(500_000, len(data) // 40):
        raise JetsonError(f"it has {containers:,} objects and arrays, more than a record of its size can have")
    try:
        return json.loads(data, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        if conflict := re.search(rb"^<{7}", data, re.M):
            line = data.count(b"\n", 0, conflict.start()) + 1
            raise JetsonError(f"it has an unresolved merge conflict at line {line}") from None
        raise JetsonError(f"it is not valid JSON: {error}") from None
