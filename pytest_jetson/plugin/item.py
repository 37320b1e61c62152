"""One test's results, and the verdict that they give it."""

from dataclasses import replace
from typing import NoReturn

import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.gates.causes import changed_and_same
from pytest_jetson.measure.keeper import Keeper
from pytest_jetson.measure.resources import ResourceCache
from pytest_jetson.measure.subject import Bench, Subject
from pytest_jetson.plugin import is_calling
from pytest_jetson.plugin.config import RunConfig
from pytest_jetson.records.findings import Finding, apply_waivers
from pytest_jetson.records.results import Cell, Result
from pytest_jetson.report.failure import explain


class _Stopped(BaseException):
    """Ends a test's body after a finding. As with pytest's own outcomes, `except Exception` does not catch it."""


class ItemState:
    def __init__(
        self, item: pytest.Item, bench: Bench, choices: RunConfig, shelf: ResourceCache, limits: dict[str, str]
    ) -> None:
        self.bench, self.choices, self.shelf = bench, choices, shelf
        self.keeper = Keeper(choices.baselines, choices.save, choices.update)
        self.results: list[Result] = []
        self.names: set[str] = set()
        self.has_board = True  # False if the board was not as the test needs it, so that a later run may try again
        self.contained_failure = ""
        self._item = item
        self._limits = limits
        self._waived: list[Finding] = []  # noted outside a measurement, and shown with each
        self._stopped = False

    def admit(self, findings: list[Finding], usable: bool) -> None:
        """Note what was found on entering the board. The call hook raises it."""
        waived = apply_waivers(findings, self.bench.limits.waive)
        if usable and not any(finding.fails for finding in waived):
            self._waived += waived
        else:
            self.has_board, self._stopped = False, True
            self.results.append(replace(self._blank(), findings=waived, complete=False))

    def refuse(self, finding: Finding, subject: Subject) -> None:
        """A model that does not fit. Waiving that means trying it anyway, under the watchdog."""
        (finding,) = apply_waivers([finding], self.bench.limits.waive)
        if finding.waived:
            self._waived.append(finding)
            return
        result = replace(self._blank(), engine=subject.engine.kind, findings=(*self._waived, finding), complete=False)
        if old := self.choices.baselines.any_of(self.bench.test, self.bench.state):
            new = self.bench.blank("", result.engine)
            changed, same = changed_and_same(
                old, replace(new, environment=new.environment | subject.build()), [finding.code]
            )
            result = replace(result, changed=changed, same=same)
        self.deliver(result)

    def begin(self, name: str) -> list[Finding]:
        """Claim a measurement's name. Gives the findings that it starts with."""
        if not is_calling(self._item):
            raise JetsonError("measure in the test itself, not in a fixture: only there can a finding fail the test")
        self.stop_if_refused()
        if not isinstance(name, str) or not name:
            raise JetsonError(f"name must be some text, got {name!r}")
        if name in self.names:
            raise JetsonError(f"this test already has a measurement called {name!r}. Give each its own name=")
        self.names.add(name)
        return list(self._waived)

    def deliver(self, result: Result) -> Result:
        self.results.append(result := replace(result, limits=self._limits))
        if not result.complete:
            self._stopped = True
            if is_calling(self._item):
                self.stop_if_refused()
        return result

    def stop_if_refused(self) -> None:
        if self._stopped:
            raise _Stopped

    def conclude(self, error: BaseException | None) -> None:
        """Write the baselines that are due, and raise the test's outcome where it is not `error` as it stands."""
        __tracebackhide__ = True
        if self._waived and not self.results:
            self.results.append(replace(self._blank(), findings=tuple(self._waived)))
        own_failure = error is not None and not isinstance(error, _Stopped | pytest.skip.Exception)
        if text := describe(error) if own_failure else self.contained_failure or self._unittest_failure():
            self.results = with_error(self.results or [self._blank()], text)
        self.results = self.keeper.settle(self.results)
        if isinstance(error, KeyboardInterrupt | pytest.exit.Exception):
            return
        texts = [*self.failure_texts(), *(result.error for result in self.results if result.error != text)]
        if isinstance(error, JetsonError):
            _fail([*texts, str(error)])
        if texts and own_failure:
            _fail([*texts, f"The test also failed by itself:\n{self._traceback(error)}"])
        if texts:
            vars(self._item).pop("_excinfo", None)  # pytest would show a TestCase's own outcome in place of ours.
            _fail([*texts, *filter(None, [text])])
        if self._stopped and not own_failure:
            waived = "; ".join(f"{f.code}: {f.message}" for f in self.results[-1].findings if f.waived)
            raise pytest.skip.Exception(f"not measured, and waived: {waived}", _use_item_location=True)

    def failure_texts(self) -> list[str]:
        return [explain(result) for result in self.results if any(finding.fails for finding in result.findings)]

    def _unittest_failure(self) -> str:
        """A TestCase keeps its failures on the item instead of raising them."""
        errors = [info.value for info in getattr(self._item, "_excinfo", None) or ()]
        return next((describe(e) for e in errors if not isinstance(e, _Stopped | pytest.skip.Exception)), "")

    def _traceback(self, error: BaseException | None) -> str:
        assert error is not None
        return str(self._item._repr_failure_py(pytest.ExceptionInfo.from_exception(error), style="short"))

    def _blank(self) -> Result:
        return unmeasured(self.choices, Cell(self.bench.test, self.bench.state.mode))


def unmeasured(choices: RunConfig, cell: Cell) -> Result:
    """The result of a test that never got to measure."""
    board = choices.board
    remarks = tuple(board.warnings())
    return Result(cell.test, "", choices.engine.kind, board.name, cell.mode, board.identity.simulated, remarks=remarks)


def with_error(results: list[Result], error: str) -> list[Result]:
    """An earlier error stands."""
    return [replace(result, error=result.error or error) for result in results]


def describe(error: BaseException | None) -> str:
    text = str(error).strip()[:2000]
    return text if isinstance(error, JetsonError) else ": ".join(filter(None, (type(error).__name__, text)))


def _fail(texts: list[str]) -> NoReturn:
    raise pytest.fail.Exception("\n\n".join(texts), pytrace=False) from None
