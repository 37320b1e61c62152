"""Several run records as one: the latest word on each cell, and what is missing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_jetson.records.results import Result, RunRecord, cell_key, series_key

NOT_RUN = "not run: the run ended before it"


@dataclass(frozen=True)
class Merged:
    results: tuple[Result, ...]
    history: tuple[Result, ...]  # every result, oldest first
    problems: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # expected boards with no record

    @property
    def failed(self) -> bool:
        return bool(self.problems or self.missing or not self.results) or any(result.failed for result in self.results)

    @property
    def superseded(self) -> list[Result]:
        current = set(map(id, self.results))
        return [result for result in self.history if id(result) not in current]


def merge(runs: Iterable[RunRecord], expected: Sequence[str] = (), problems: Sequence[str] = ()) -> Merged:
    ordered = sorted(runs, key=lambda run: run.started_at)
    cells: dict[tuple[str, str, str], list[tuple[Result, RunRecord]]] = {}
    for run in ordered:
        fresh: dict[tuple[str, str, str], list[Result]] = {}
        for result in run.results:
            fresh.setdefault(cell_key(result), []).append(result)
        for cell in run.pending:
            blank = Result(cell.test, "", "none", run.board, cell.mode, run.simulated, error=NOT_RUN, complete=False)
            fresh.setdefault(cell_key(blank), [blank])
        for key, results in fresh.items():
            # Another engine's or clock lock's results are not this run's to replace.
            kinds = {series_key(result)[-2:] for result in results if result.name}
            kept = [(r, by) for r, by in cells.get(key, []) if kinds and r.name and series_key(r)[-2:] not in kinds]
            cells[key] = [*kept, *((result, run) for result in results)]
    current = [pair for pairs in cells.values() for pair in pairs]
    latest = {(run.board, run.simulated): run for run in ordered}
    standing = {id(run): run for run in (*(run for _, run in current), *latest.values())}
    seen = {result.board for result, _ in current}
    return Merged(
        results=tuple(result for result, _ in current),
        history=tuple(result for run in ordered for result in run.results),
        problems=(*problems, *(f"{run.board}: {problem}" for run in standing.values() for problem in run.problems)),
        missing=tuple(board for board in expected if board not in seen),
    )
