"""Files that released versions wrote, on simulated boards. They stay as they are for good."""

import dataclasses
import json
import typing
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

from pytest_jetson.records.results import RunRecord
from pytest_jetson.store import wire
from pytest_jetson.store.baselines import Baselines, read_baseline
from pytest_jetson.store.runs import read_run, write_run
from pytest_jetson.workloads import WORKLOADS

RELEASED = Path(__file__).with_name("format-1")
RECORDS = [RELEASED / "run.json", *sorted(RELEASED.glob("records/*.json"))]
BASELINES = sorted(RELEASED.glob("baselines/*/*/*.json"))
SCHEMA = json.loads(files("pytest_jetson.store").joinpath("schema.json").read_text())


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def assert_whole(written, released):
    fields = json.loads(written.read_text())
    jsonschema.validate(fields, SCHEMA)
    assert contains(fields, json.loads(released.read_text()))


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_a_record_is_written_again_whole(tmp_path, path):
    write_run(tmp_path / "again.json", read_run(path))
    assert_whole(tmp_path / "again.json", path)


@pytest.mark.parametrize("path", [RELEASED / "baseline.json", *BASELINES], ids=lambda path: path.stem)
def test_a_baseline_is_written_again_whole(tmp_path, path):
    assert_whole(Baselines(tmp_path).save(read_baseline(path)), path)


def test_baselines_are_found_where_they_were_written():
    assert len(BASELINES) == 5
    assert [Baselines(RELEASED / "baselines").path(read_baseline(path)) for path in BASELINES] == BASELINES


def test_the_records_hold_every_kind_of_result():
    results = [result for path in RECORDS for result in read_run(path).results]
    assert {result.engine for result in results} == {"python", "llama-bench", "llama-server", "none"}
    assert {result.name.partition("-")[0] for result in results} == {"pp32", "request", "soak", "monitor", ""}
    assert {result.baseline for result in results} == {"", "recorded", "gated", "live"}


def test_every_field_of_a_record_has_a_key():
    """A field without one would be lost in silence."""

    def members(hint):
        return [member for part in typing.get_args(hint) for member in members(part)] or [hint]

    def check(record, struct):
        keys = typing.get_type_hints(struct)
        for name, hint in typing.get_type_hints(record).items():
            assert name in keys, f"{record.__name__}.{name} is missing from store/wire.py"
            for nested in filter(dataclasses.is_dataclass, members(hint)):
                check(nested, members(keys[name])[0])

    check(RunRecord, wire.RunRecord)
    for kind in WORKLOADS.values():
        stored = {field.name for field in dataclasses.fields(kind)} - {"prompts"}  # Only their digest is kept.
        assert stored <= set(wire.Workload.__struct_fields__)
