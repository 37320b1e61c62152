"""Several run records as one: the latest word on each cell, and what is missing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_jetson.records.findings import Scope
from pytest_jetson.records.results import Cell, Result, RunRecord, cell_key, series_key

NOT_RUN = "not run: the run ended before it"
_GIVE_LABELS = "give each its own --jetson-board-label"


@dataclass(frozen=True)
class Merged:
    results: tuple[Result, ...]
    history: tuple[Result, ...]  # every result, oldest first
    problems: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # expected boards with no record
    notes: tuple[str, ...] = ()  # about the merging itself; they fail nothing
    passed_unmeasured: int = 0  # tests that only ran in the verified mode

    @property
    def failed(self) -> bool:
        is_empty = not self.results and not self.passed_unmeasured
        return bool(self.problems or self.missing or is_empty) or any(result.failed for result in self.results)

    @property
    def superseded(self) -> list[Result]:
        current = set(map(id, self.results))
        return [result for result in self.history if id(result) not in current]


class _Standing(NamedTuple):
    result: Result
    run: RunRecord


def merge(runs: Iterable[RunRecord], expected: Sequence[str] = (), problems: Sequence[str] = ()) -> Merged:
    ordered = sorted(runs, key=lambda run: run.started_at)
    cells: dict[tuple[str, str, str], list[_Standing]] = {}
    passed, notes = set(), {}
    for run in ordered:
        for key, results in _by_cell(run).items():
            kept = []
            for earlier in cells.get(key, []):
                if (board := earlier.result.board_title) and _are_two_boards(earlier.run, run):
                    notes[board] = f"two boards are both called {board}, and the results of both stand: {_GIVE_LABELS}"
                    kept.append(earlier)
                elif not _is_replaced(earlier, results, run):
                    kept.append(earlier)
                elif earlier.result.failed and earlier.result.name and not (earlier.run.unit and run.unit):
                    text = f"a later record of {board} replaces a red result. If they are two boards, {_GIVE_LABELS}"
                    notes.setdefault(board, text)
            cells[key] = [*kept, *(_Standing(result, run) for result in results)]
            if not results:
                passed.add((run.board, key))
    current = [standing for group in cells.values() for standing in group]
    latest = {(run.board, run.simulated, run.unit): run for run in ordered}
    in_force = {id(run): run for run in (*(run for _, run in current), *latest.values())}
    seen = {result.board for result, _ in current} | {board for board, _ in passed}
    return Merged(
        results=tuple(result for result, _ in current),
        history=tuple(result for run in ordered for result in run.results),
        problems=(*problems, *(f"{run.board}: {problem}" for run in in_force.values() for problem in run.problems)),
        missing=tuple(board for board in expected if board not in seen),
        notes=tuple(notes.values()),
        passed_unmeasured=len(passed),
    )


def _by_cell(run: RunRecord) -> dict[tuple[str, str, str], list[Result]]:
    """A test that passed with nothing to measure has a cell without results."""

    def not_run(cell: Cell) -> Result:
        return Result(cell.test, "", "none", run.board, cell.mode, run.simulated, error=NOT_RUN, complete=False)

    cells: dict[tuple[str, str, str], list[Result]] = {}
    for result in (*run.results, *map(not_run, run.pending)):
        cells.setdefault(cell_key(result), []).append(result)
    for finished in run.finished:
        if finished.passed:
            cells.setdefault(cell_key(not_run(finished.cell)), [])
    return cells


def _are_two_boards(one: RunRecord, other: RunRecord) -> bool:
    return bool(one.unit and other.unit and one.unit != other.unit)


def _is_replaced(earlier: _Standing, results: Sequence[Result], run: RunRecord) -> bool:
    """Another engine's or clock lock's results are not a run's to replace."""
    result = earlier.result
    if result.name:
        # A test that failed before it measured has said all that there is to say of its engine.
        return any(
            series_key(r)[-2:] == series_key(result)[-2:] if r.name else r.engine == result.engine for r in results
        )
    if any(finding.scope is Scope.ENGINE for finding in result.findings):
        return _options(earlier.run)[1] == _options(run)[1] and any(r.engine == result.engine for r in results)
    # The test never got as far as choosing an engine, so it goes by the run's options.
    return _options(earlier.run) == _options(run)


def _options(run: RunRecord) -> tuple[str, str]:
    """--jetson-engine's kind, and --jetson-clocks."""
    return run.setup.get("engine", "").partition(",")[0], run.setup.get("--jetson-clocks", "")
