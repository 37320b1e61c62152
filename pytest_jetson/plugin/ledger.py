"""What a run has finished and what it still owes, kept on disk after every test."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_jetson.bench.subject import now
from pytest_jetson.board.board import Board
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.results import Cell, Result, Run
from pytest_jetson.store.runs import RunWriter, read_run


class Ledger:
    def __init__(self, board: Board, path: Path | None, resume: bool) -> None:
        self._blank = Run((), now(), board.name, board.identity.simulated)
        self._writer = RunWriter(path) if path else None
        earlier = read_run(path) if path and resume and path.exists() else self._blank
        if (earlier.board, earlier.simulated) != (self._blank.board, self._blank.simulated):
            whose = f"{'the simulated ' * earlier.simulated}{earlier.board}"
            raise JetsonError(f"--jetson-resume: {path} is the record of {whose}, which is not this board")
        self._results: dict[Cell, list[Result]] = {}
        for result in earlier.results:
            self._results.setdefault(Cell(result.test, result.mode), []).append(result)
        self.kept = frozenset(earlier.finished)
        self._finished = dict.fromkeys(earlier.finished)
        self._pending = dict.fromkeys(earlier.pending)
        self.problems: list[str] = []

    @property
    def run(self) -> Run:
        return replace(
            self._blank,
            results=tuple(result for results in self._results.values() for result in results),
            finished=tuple(self._finished),
            pending=tuple(self._pending),
            problems=tuple(self.problems),
        )

    def plan(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            self._pending[cell] = None
            self._results.pop(cell, None)

    def close(self, cell: Cell, results: Sequence[Result], finished: bool) -> None:
        """A cell that is not `finished` is run again by --jetson-resume."""
        self._results[cell] = list(results)
        self._pending.pop(cell, None)
        if finished:
            self._finished[cell] = None

    def write(self) -> None:
        try:
            if self._writer:
                self._writer.write(self.run)
        except JetsonError as error:
            self.problem(str(error))

    def problem(self, text: str) -> None:
        if text not in self.problems:
            self.problems.append(text)
