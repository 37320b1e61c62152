"""Judge NEW against OLD offline: run records, baselines, or llama-bench's output.

Exits 0 if fine, 1 for a regression, 125 if it cannot tell and 129 for bad input, as `git bisect run` expects.
"""

import json
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_jetson.cli.arguments import add_json, add_limits, limits_of, print_json, typed_limits
from pytest_jetson.cli.bench_rows import compare_rows
from pytest_jetson.errors import JetsonError, naming
from pytest_jetson.gates.offline import CANNOT_TELL, FINE, REGRESSION, compare_results, exit_status
from pytest_jetson.gates.verdict import judge
from pytest_jetson.records.findings import KINDS
from pytest_jetson.records.limits import LIMITS, Limits
from pytest_jetson.records.results import Result, RunRecord, series_key
from pytest_jetson.records.units import counted
from pytest_jetson.report import formatting
from pytest_jetson.report.failure import explain
from pytest_jetson.report.merge import merge
from pytest_jetson.report.terminal import summary
from pytest_jetson.store import wire
from pytest_jetson.store.baselines import Baselines, read_baseline
from pytest_jetson.store.codec import read_bytes, to_plain
from pytest_jetson.store.importers.llama_bench import BenchFile, parse_llama_bench
from pytest_jetson.store.runs import LARGEST_RECORD_BYTES, read_run

BAD_INPUT = 129
_VERDICTS = {FINE: "fine", REGRESSION: "regression", CANNOT_TELL: "cannot tell"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path)
    parser.add_argument("new", metavar="NEW", type=Path)
    add_limits(parser, [name for name in LIMITS if name != "rounds" and not name.endswith("_timeout")])
    add_json(parser)


def run(arguments: Namespace) -> int:
    limits = limits_of(arguments)
    old, new = _read(arguments.old), _read(arguments.new)
    results: list[Result] = []
    notes = []
    if isinstance(old, BenchFile) and isinstance(new, BenchFile):
        results = compare_rows(old, new, limits)
    elif isinstance(old, RunRecord) and isinstance(new, RunRecord):
        results = compare_results(old.results, merge([new]).results, typed_limits(arguments))
        measured = set(map(series_key, new.results))
        if results and (left := tuple(result for result in old.results if series_key(result) not in measured)):
            notes.append(
                f"{counted(len(left), 'result')} of OLD had no counterpart in NEW: {_contents(RunRecord(left))}"
            )
    else:
        notes.append("llama-bench's own output can be compared only with more of the same")
    if not results:
        notes.append(f"nothing in common: OLD has {_contents(old)}, and NEW has {_contents(new)}")
    status = exit_status(results)
    if isinstance(new, RunRecord) and new.problems:
        notes += [f"in NEW, {problem}" for problem in new.problems]
        status = status or CANNOT_TELL
    if arguments.json:
        print_json(
            {
                "format": wire.FORMAT,
                "verdict": _VERDICTS[status],
                "notes": notes,
                "results": to_plain(results, list[wire.Result]),
            }
        )
        return status
    for result in results:
        if result.failed:
            print(formatting.title(result), *filter(None, [result.error, explain(result)]), "", sep="\n")
    print(*(line.text for line in summary(results)), *notes, f"verdict: {_VERDICTS[status]}", sep="\n")
    return status


def _read(path: Path) -> RunRecord | BenchFile:
    if path.is_dir():
        return _from_baselines(list(Baselines(path).files()))
    with naming(f"cannot read {path}"):
        data = read_bytes(path, LARGEST_RECORD_BYTES)
        text = data.decode(json.detect_encoding(data), errors="replace")
    if re.search(r'"format"\s*:', text):
        return read_run(path) if re.search(r'"results"\s*:', text) else _from_baselines([path])
    with naming(f"cannot read {path}"):
        if text.strip() in ("", "["):
            return BenchFile((), cut_short=True)  # What is left when llama-bench fails at once.
        if (bench := parse_llama_bench(text)) is None:
            raise JetsonError(
                "it is no run record, no baseline, and none of llama-bench's json, jsonl, csv or markdown"
            )
    return bench


def _from_baselines(paths: list[Path]) -> RunRecord:
    # Whatever a baseline's own run was faulted for must have been waived then.
    lenient = Limits(waive=frozenset(KINDS))
    return RunRecord(tuple(judge(read_baseline(path), None, lenient) for path in paths))


def _contents(side: RunRecord | BenchFile) -> str:
    if isinstance(side, BenchFile):
        names = [f"{row.model} {row.workload.default_name}" for row in side.rows]
    else:
        names = [f"{formatting.title(r)} ({r.board_title}, {formatting.mode_title(r)})" for r in side.results]
    return f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}" if names else "no results"
