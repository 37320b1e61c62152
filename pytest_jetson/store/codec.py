"""Records to JSON and back, checked against the schema."""

import json
import re
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import cattrs

from pytest_jetson.errors import JetsonError
from pytest_jetson.records.findings import KINDS, Finding

FORMAT = 1
T = TypeVar("T")


def _finding(fields: dict[str, Any], _: type) -> Finding:
    if fields["code"] not in KINDS:
        raise JetsonError(f"it has a finding {fields['code']!r} that this version does not know. Upgrade pytest-jetson")
    return Finding(fields["code"], fields["message"], fields.get("remedy", ""), fields["waived"])


_converter = cattrs.Converter(detailed_validation=False)
_converter.register_unstructure_hook(
    Finding, lambda finding: {"code": finding.code, "kind": finding.kind, **vars(finding)}
)
_converter.register_structure_hook(Finding, _finding)


def to_plain(record: object) -> Any:
    """Dicts and lists. What was not measured is absent, not null."""
    return _without_none(_converter.unstructure(record))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return [_without_none(item) for item in value]
    return value


def readable_json(data: object) -> str:
    """Indented, with each list of numbers on one line, so that a diff shows one line a figure."""
    text = json.dumps(data, indent=2, allow_nan=False, ensure_ascii=False)
    return re.sub(r"\[\n[-+.,\deE\s]+\]", lambda found: f"[{' '.join(found[0][1:-1].split())}]", text) + "\n"


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise JetsonError(error.strerror or str(error)) from None


def from_json(data: bytes, kind: str, record_type: type[T]) -> T:
    """`kind` is the schema's name for the file. An error names the cause, and the caller the file."""
    fields = _parse(data)
    version = fields.get("format") if isinstance(fields, dict) else None
    if type(version) is int and version > FORMAT:
        raise JetsonError(f"it is in format {version}, and this version reads up to {FORMAT}. Upgrade pytest-jetson")
    from jsonschema.exceptions import best_match

    if error := best_match(_validator(kind).iter_errors(fields)):
        raise JetsonError(f"it does not fit the schema at {error.json_path}: {error.message[-160:]}")
    try:
        return _converter.structure(fields, record_type)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise JetsonError(f"it has a missing or mistyped field: {error}") from None


def _parse(data: bytes) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise JetsonError(f"it holds {constant}, which is no measurement")

    if not data.strip():
        raise JetsonError("it is empty")
    if conflict := re.search(rb"^<{7}", data, re.M):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise JetsonError(f"it has an unresolved merge conflict at line {line}")
    try:
        return json.loads(data, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise JetsonError(f"it is not valid JSON: {error}") from None


@cache
def _validator(kind: str) -> Any:
    from jsonschema import Draft202012Validator

    schema = json.loads(files(__package__).joinpath("schema.json").read_bytes())
    return Draft202012Validator({"$defs": schema["$defs"], "$ref": f"#/$defs/{kind}"})
