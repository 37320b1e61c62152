"""The setting in which one test measures."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone

from pytest_jetson.board.board import Board
from pytest_jetson.records.board import BoardState
from pytest_jetson.records.findings import Finding, Refused
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Measurement


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


class Activity:
    """Tells the user which round is under way, and what it is doing."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.tell = tell
        self._round = self._text = "starting"

    def round_began(self, text: str) -> None:
        self._round = self._text = text
        self.repeat()

    def step_began(self, text: str) -> None:
        self._text = f"{self._round}, {text}"
        self.repeat()

    def repeat(self) -> None:
        self.tell(self._text)


@dataclass(frozen=True)
class MeasureContext:
    """One test's verified board and limits."""

    test: str
    board: Board
    state: BoardState
    limits: Limits
    activity: Activity

    def blank(self, name: str, engine: str) -> Measurement:
        return Measurement(self.test, name, engine, self.state, now(), environment=self.board.environment())

    def tolerate(self, finding: Finding | None) -> list[Finding]:
        """Raises Refused for a finding that is not waived. One that is comes back, to be shown."""
        if finding and not finding.is_among(self.limits.waive):
            raise Refused(finding)
        return [finding] if finding else []
