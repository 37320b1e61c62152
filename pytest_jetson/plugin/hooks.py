"""The hooks of a run that uses us."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_jetson.board.conf import Mode
from pytest_jetson.errors import JetsonError
from pytest_jetson.measure.lease import BoardLease
from pytest_jetson.measure.resources import ResourceCache
from pytest_jetson.measure.subject import Bench
from pytest_jetson.plugin import CASE, benchmark, is_calling, signals, summary
from pytest_jetson.plugin.config import RunConfig, read_choices
from pytest_jetson.plugin.header import header, mode_line
from pytest_jetson.plugin.item import ItemState, describe, unmeasured, with_error
from pytest_jetson.plugin.progress import Progress
from pytest_jetson.plugin.recorder import RunRecorder
from pytest_jetson.plugin.sweep import Sweep, needs_board, plain_id
from pytest_jetson.plugin.unused import unused_baselines
from pytest_jetson.records.board import BoardState
from pytest_jetson.records.findings import Refused
from pytest_jetson.records.limits import Limits, as_typed
from pytest_jetson.records.results import Cell, Result
from pytest_jetson.records.units import counted
from pytest_jetson.report import junit
from pytest_jetson.report.terminal import Line

_CELL = pytest.StashKey[Cell]()
_ERROR = pytest.StashKey[str]()


class JetsonPlugin:
    def __init__(self, config: pytest.Config, choices: RunConfig) -> None:
        self._config, self.choices = config, choices
        self._progress = progress = Progress(config)
        self._station = BoardLease(choices.board, choices.lock_clocks, progress.tell, progress.announce)
        self._shelf = ResourceCache(config.rootpath, progress.announce)
        self._sweep = Sweep(choices.modes) if choices.is_sweep else None
        self._ledger = RunRecorder(choices)
        self._mode_matters = choices.mode_given or choices.lock_clocks
        self._signals = ExitStack()
        self._collected: set[str] = set()
        self._entered: dict[str, BoardState] = {}
        self._passed: dict[Cell, set[str]] = {}  # with the names that each measured under
        self._unwritten: list[Result] = []
        self._closing: list[Line] = []
        self._used = False

    @classmethod
    def start(cls, config: pytest.Config) -> "JetsonPlugin":
        try:
            run = cls(config, read_choices(config))
        except JetsonError as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(run, "jetson-run")
        return run

    @property
    def _runs_tests(self) -> bool:
        listings = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
        return not any(self._config.getoption(name, False) for name in listings)

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, None, None]:
        yield
        if self._sweep and needs_board(metafunc, self._mode_matters):
            self._sweep.parametrise(metafunc)

    @contextmanager
    def selecting(self, items: list[pytest.Item]) -> Iterator[None]:
        self._collected = set(map(plain_id, items))
        ours = [item for item in items if needs_board(item, self._mode_matters)]
        with benchmark.passing_for_benchmarks(self._config, ours):
            yield
        current = self.choices.board.current_mode_name()
        for item in ours:
            mode = self._mode_of(item)
            item.stash[_CELL] = Cell(plain_id(item), mode.name if mode else current)
        if finished := [item for item in items if item.stash.get(_CELL, None) in self._ledger.kept]:
            self._config.hook.pytest_deselected(items=finished)
            items[:] = [item for item in items if item.stash.get(_CELL, None) not in self._ledger.kept]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._sweep:
            self._sweep.sort(session.items)
        if self._runs_tests:
            cells = [item.stash[_CELL] for item in session.items if _CELL in item.stash]
            self._progress.plan(len(cells))
            self._ledger.plan(cells)
            self._ledger.write()

    def pytest_report_collectionfinish(self) -> list[str]:
        return [f"jetson: {line}" for line in header(self.choices)] if self._runs_tests else []

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """After pytest has applied skip marks, and before it sets up any fixture."""
        self._progress.test_began()
        if _CELL in item.stash and self._runs_tests:
            self._enter(item)

    def case_of(self, item: pytest.Item) -> ItemState:
        return item.stash[CASE] if CASE in item.stash else self._enter(item)

    def _mode_of(self, item: pytest.Item) -> Mode | None:
        return self._sweep.mode_of(item) if self._sweep else next(iter(self.choices.modes), None)

    def _enter(self, item: pytest.Item) -> ItemState:
        choices, mode = self.choices, self._mode_of(item)
        if self._sweep and mode is None:
            raise JetsonError("a sweep can repeat only test functions that name our fixtures among their arguments")
        typed = choices.limits | _marked_limits(item)
        limits = Limits().overridden(typed, lambda name: f"the jetson marker's {name}")
        if not self._used:
            self._signals.enter_context(signals.interrupt_on_stop())
        self._used, usable = True, True
        try:
            state, findings = self._station.enter(mode, limits)
        except Refused as refusal:
            state, findings, usable = choices.board.inspect()[0], [refusal.finding], False
            state = replace(state, mode=mode.name) if mode else state
        if usable and state.mode not in self._entered and not findings:
            self._entered[state.mode] = state
            self._progress.announce(mode_line(state) + self._progress.remaining)
        # Undoing a killed run, or waiting for a live one, can leave the board in another mode than at collection.
        cell = Cell(plain_id(item), mode.name if mode else state.mode)
        self._ledger.drop(item.stash.get(_CELL, cell))
        self._ledger.plan([cell])
        item.stash[_CELL] = cell
        bench = Bench(plain_id(item), choices.board, state, limits, self._progress.tell)
        case = item.stash[CASE] = ItemState(item, bench, choices, self._shelf, typed)
        case.admit(findings, usable)
        return case

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, JetsonError) and report.failed:
            report.longrepr = str(error)
        if report.failed and call.when != "call" and not item.stash.get(_ERROR, ""):
            item.stash[_ERROR] = describe(error)
        if report.failed and is_calling(item) and CASE in item.stash:  # A subtest's, which the call hook never sees.
            item.stash[CASE].contained_failure = describe(error)
        if call.when == "setup" and CASE in item.stash:
            if report.skipped and (texts := item.stash[CASE].failure_texts()):
                report.outcome, report.longrepr = "failed", "\n\n".join(texts)
                vars(report).pop("wasxfail", None)
            fixture = getattr(item, "funcargs", {}).get("benchmark")
            state = item.stash[CASE].bench.state
            getattr(fixture, "extra_info", {}).update(board=state.name, mode=state.mode, simulated=state.simulated)
        if call.when == "call" and report.passed and CASE in item.stash:
            self._passed[item.stash[_CELL]] = item.stash[CASE].names
        if call.when == "teardown" and _CELL in item.stash and self._runs_tests:
            report.user_properties += junit.properties(self._close(item))
        return report

    def _close(self, item: pytest.Item) -> list[Result]:
        cell, case = item.stash[_CELL], item.stash.get(CASE, None)
        results = case.results if case else []
        if error := item.stash.get(_ERROR, ""):
            results = with_error(results or [unmeasured(self.choices, cell)], error)
        if case:
            self._unwritten += case.keeper.unwritten
            del item.stash[CASE]  # A plugin that reruns the test starts it afresh.
        item.stash[_ERROR] = ""
        benchmark.add_rows(self._config, results)
        self._progress.test_ended()
        self._ledger.close(cell, results, finished=case is None or case.has_board)
        self._ledger.write()
        return results

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._ledger.problem(f"{report.nodeid} could not be collected")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        ledger = self._ledger
        self._restore()
        if not self._runs_tests:
            return
        if self.choices.mode_given and not (self._used or ledger.kept or ledger.run.pending or ledger.problems):
            ledger.problem("--jetson-mode was given, but no test used jetson, load_gguf, jetson_monitor or benchmark")
        self._closing += [
            *summary.rescue(self._unwritten),
            *self._unused(),
            *summary.write_reports(self.choices, ledger),
        ]
        earlier = self.choices.resume and any(result.failed for result in ledger.run.results)
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and ledger.kept:
            session.exitstatus = pytest.ExitCode.OK
        if session.exitstatus == pytest.ExitCode.OK and (ledger.problems or earlier):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        summary.print_summary(terminalreporter, self._ledger.run, self._closing)

    def pytest_unconfigure(self) -> None:
        self._restore()  # In case another plugin's error kept the session from finishing.
        self._signals.close()

    def _restore(self) -> None:
        try:
            with signals.uninterrupted():
                if restored := self._station.close():
                    self._closing.append(Line(restored))
        except JetsonError as error:
            self._ledger.problem(str(error))

    def _unused(self) -> Iterator[Line]:
        paths: list[Path] = []
        for mode, state in self._entered.items():
            used = {cell.test: names for cell, names in self._passed.items() if cell.mode == mode}
            paths += unused_baselines(self._config, self.choices.baselines.files(state), self._collected, used)
        if paths:
            yield Line(
                f"{counted(len(paths), 'baseline')} that no test uses any more, and that can be deleted:", "yellow"
            )
            yield from (Line(f"  {path}") for path in paths)


def _marked_limits(item: pytest.Item) -> dict[str, str]:
    """The marker closest to the test wins."""
    typed: dict[str, str] = {}
    for marker in reversed(list(item.iter_markers("jetson"))):
        if marker.args:
            raise JetsonError(
                f"the jetson marker takes keywords only, as in decode_tolerance='3%', got {marker.args!r}"
            )
        typed |= {name: as_typed(value) for name, value in marker.kwargs.items()}
    return typed
