"""What a run has finished and what it still owes, kept on disk after every test."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_jetson.errors import JetsonError
from pytest_jetson.measure.subject import now
from pytest_jetson.plugin.config import RunConfig
from pytest_jetson.plugin.header import described
from pytest_jetson.records.results import Cell, Result, RunRecord
from pytest_jetson.store.runs import RunWriter, read_run


def _setup(choices: RunConfig) -> dict[str, str]:
    engines = {"engine": choices.engine, "old engine": choices.against}
    setup = {name: described(engine) for name, engine in engines.items() if engine}
    return choices.board.environment() | setup | {"--jetson-clocks": "on" if choices.lock_clocks else "off"}


class RunRecorder:
    def __init__(self, choices: RunConfig) -> None:
        board, path, resume = choices.board, choices.json, choices.resume
        self._blank = RunRecord((), now(), board.name, board.identity.simulated, _setup(choices) if path else {})
        self._writer = RunWriter(path) if path else None
        earlier = read_run(path) if path and resume and path.exists() else self._blank
        if (earlier.board, earlier.simulated) != (self._blank.board, self._blank.simulated):
            whose = f"{'the simulated ' * earlier.simulated}{earlier.board}"
            raise JetsonError(f"--jetson-resume: {path} is the record of {whose}, which is not this board")
        before, after = earlier.setup, self._blank.setup
        if changes := [f"{n} was {before.get(n)}" for n in before | after if before.get(n) != after.get(n)]:
            raise JetsonError(f"--jetson-resume: {path} is of another setup ({'; '.join(changes)}). Start a new record")
        self._results: dict[Cell, list[Result]] = {}
        for result in earlier.results:
            self._results.setdefault(Cell(result.test, result.mode), []).append(result)
        self.kept = frozenset(earlier.finished)
        self._finished = dict.fromkeys(earlier.finished)
        self._pending = dict.fromkeys(earlier.pending)
        self.problems = list(earlier.problems if earlier.finished else ())

    @property
    def run(self) -> RunRecord:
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

    def drop(self, cell: Cell) -> None:
        self._pending.pop(cell, None)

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
