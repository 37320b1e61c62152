"""What became of each series: its steps and drifts, what changed at each, and whether it ended up worse."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pytest_jetson.analysis.followed import Followed, followed_metrics
from pytest_jetson.analysis.levels import Levels, find_levels
from pytest_jetson.analysis.series import Point, Series
from pytest_jetson.gates.causes import changed_and_same, identity_changes
from pytest_jetson.records.results import Change

_SHORT_COMMIT = 10


@dataclass(frozen=True)
class Movement:
    """A step or a drift. A step lies between its two runs; a drift runs from one to the other."""

    start: datetime
    end: datetime
    old: float
    new: float
    changed: tuple[Change, ...]  # likeliest cause first

    @property
    def change(self) -> float:
        return self.new / self.old - 1


@dataclass(frozen=True)
class Trend:
    """One metric of one series."""

    series: Series
    metric: Followed
    points: Sequence[Point]  # those that count and have this metric
    levels: Levels

    @property
    def worse(self) -> bool:
        return self.metric.is_worse(self.levels.change)

    @property
    def steps(self) -> list[Movement]:
        return [
            self._movement(before.last, after.first, before.end_level, after.start_level)
            for before, after in self.levels.jumps
        ]

    @property
    def drifts(self) -> list[Movement]:
        return [self._movement(one.first, one.last, one.start_level, one.end_level) for one in self.levels.drifts]

    @property
    def unconfirmed(self) -> float | None:
        """The last run's change from the latest level, if it is worse and no other run bears it out yet."""
        change = self.points[-1].values[self.metric.name] / self.levels.latest - 1
        set_aside = self.levels.stretches[-1].last < len(self.points) - 1
        return change if set_aside and self.metric.is_worse(change) else None

    @property
    def too_noisy(self) -> bool:
        """Whether a loss as large as the tolerance could have gone unseen."""
        return not self.worse and (self.levels.least_visible or 0) > self.metric.tolerance

    def _movement(self, start: int, end: int, old: float, new: float) -> Movement:
        before, after = self.points[start], self.points[end]
        return Movement(before.at, after.at, old, new, changes_between(before, after, self.metric.code))


def trends_of(series: Series, typed_limits: Mapping[str, str]) -> Iterator[Trend]:
    """`typed_limits` take the place of those that the series' latest run had."""
    counted = series.counted
    for metric in followed_metrics(series.latest, typed_limits):
        name = metric.name
        if points := [point for point in counted if point.values.get(name, 0) > 0]:
            yield Trend(series, metric, points, find_levels([point.values[name] for point in points], metric.tolerance))


def changes_between(before: Point, after: Point, code: str) -> tuple[Change, ...]:
    """`code` is the finding to be explained, which decides the order."""
    changes: list[Change] = []
    if before.setup and after.setup:
        asked = identity_changes(before.setup, after.setup)
        named = {change.what for change in asked}
        changes = [*asked, *(c for c in changed_and_same(before.setup, after.setup, [code])[0] if c.what not in named)]
    if before.commit and after.commit and before.commit != after.commit:
        changes.append(Change("commit", before.commit[:_SHORT_COMMIT], after.commit[:_SHORT_COMMIT]))
    return tuple(changes)
