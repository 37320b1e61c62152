"""What a report says of a measurement that several runs have made. The levels are those that `history` finds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_jetson.analysis.series import Series
from pytest_jetson.analysis.trends import Trend, changes_between, trends_of
from pytest_jetson.records.results import Change, Result, series_key
from pytest_jetson.records.units import counted, format_figure, format_percent
from pytest_jetson.report import formatting


@dataclass(frozen=True)
class Upgrade:
    """What changed between a run and the one before it."""

    index: int  # among the series' points
    day: str
    changes: Sequence[Change]

    @property
    def text(self) -> str:
        return f"{self.day}: {', '.join(map(formatting.changed, self.changes))}"


@dataclass(frozen=True)
class Track:
    """A result of the report, with its earlier runs."""

    result: Result
    series: Series
    trends: list[Trend]  # one for each metric

    @property
    def slides(self) -> list[Trend]:
        """The metrics that ended up past their tolerance, however each run was judged."""
        return [trend for trend in self.trends if trend.worse]

    @property
    def text(self) -> str:
        shown = self.slides or self.trends[:1]
        span = f"{counted(len(self.series.points), 'run')} since {self.series.points[0].at:%Y-%m-%d}"
        return f"{', '.join(f'{trend.metric.label} {trend.levels.change:+.1%}' for trend in shown)} in {span}"

    def slide_text(self, trend: Trend) -> str:
        levels, metric = trend.levels, trend.metric
        figures = f"{format_figure(levels.first)} -> {format_figure(levels.latest)} {metric.unit}".strip()
        text = (
            f"{formatting.place(self.result)}: {metric.label} {levels.change:+.1%} since {trend.points[0].at:%Y-%m-%d} "
            f"({figures}; tolerance {format_percent(metric.tolerance)})"
        )
        if steps := [step for step in trend.steps if step.change * levels.change > 0]:
            step = max(steps, key=lambda step: abs(step.change))
            text += f". The largest step was {step.change:+.1%} on {step.end:%Y-%m-%d}"
            text += f", with {', '.join(map(formatting.changed, step.changed[:2]))}" if step.changed else ""
        return text

    def upgrades(self) -> Iterator[Upgrade]:
        known = [(index, point) for index, point in enumerate(self.series.points) if point.setup]
        for (_, old), (index, new) in pairwise(known):
            if old.setup is not new.setup and (changes := changes_between(old, new, self.trends[0].metric.code)):
                yield Upgrade(index, f"{new.at:%Y-%m-%d}", changes)


def tracks(results: Sequence[Result], series: Sequence[Series]) -> list[Track]:
    def key(result: Result) -> object:
        return series_key(result), result.baseline == "live"

    standing = {key(result): result for result in results}
    found = []
    for one in series:
        trends = [trend for trend in trends_of(one, {}) if trend.points[1:]] if key(one.latest) in standing else []
        if trends:
            found.append(Track(standing[key(one.latest)], one, trends))
    return found
