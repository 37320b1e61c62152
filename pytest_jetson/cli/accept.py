"""Turn run records into baselines, without measuring again.

Exits 1 if a result had to be refused, or if there was none to accept.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_jetson.errors import JetsonError
from pytest_jetson.gates.verdict import blockers, old_and_new
from pytest_jetson.records.results import Measurement, Result, cell_key
from pytest_jetson.records.units import counted
from pytest_jetson.report import formatting
from pytest_jetson.store.baselines import Baselines, require_writable
from pytest_jetson.store.runs import read_run


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("records", metavar="RUN.json", type=Path, nargs="+")
    parser.add_argument("--baselines", metavar="DIR", type=Path, default=Path("baselines"), help="(baselines)")


def run(arguments: Namespace) -> int:
    baselines = Baselines(arguments.baselines)
    due: dict[Path, tuple[Path, Result, Measurement]] = {}
    refused = []
    for record in arguments.records:
        tests: dict[object, list[Result]] = {}
        for result in read_run(record).results:
            tests.setdefault(cell_key(result), []).append(result)
        for results in tests.values():
            if reasons := _reasons(results):
                refused.append(f"refused {results[0].test} ({results[0].board_title}, {results[0].mode}): {reasons}")
                continue
            for result in results:
                if (m := result.measurement) and m.workload and m.workload.method != "soak":
                    if (path := baselines.path(m)) in due:
                        raise JetsonError(
                            f"two results are for {path}, one in {due[path][0]} and one in {record}, so nothing was "
                            "written. Accept one record, or tell the boards apart with --jetson-board-label"
                        )
                    due[path] = record, result, m
    if due:
        require_writable(baselines.folder, "baselines")
    for _, result, measurement in due.values():
        old = None
        with suppress(JetsonError):
            old = baselines.load(measurement)
        print(f"{formatting.title(result)}: {old_and_new(old, result)}\n  {baselines.save(measurement)}")
    print(*refused, f"{counted(len(due), 'baseline')} written, {counted(len(refused), 'test')} refused", sep="\n")
    return 1 if refused or not due else 0


def _reasons(results: Sequence[Result]) -> str:
    """One bad measurement spoils its whole test, as it does in a run that saves."""
    reasons = [reason for result in results for reason in blockers(result)]
    if any(result.baseline == "live" for result in results):
        reasons.append("a live A/B is timed in turns, unlike a baseline")
    if any(result.name and not result.measurement for result in results):
        reasons.append("the record holds no samples")
    return ", ".join(dict.fromkeys(reasons))
