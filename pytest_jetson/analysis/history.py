"""All that a set of records says about the past."""

from collections.abc import Iterator, Mapping, Sequence

from pytest_jetson.analysis.renames import Rename, likely_renames
from pytest_jetson.analysis.series import Series
from pytest_jetson.analysis.trends import Trend, trends_of


class History:
    def __init__(self, series: Sequence[Series], typed_limits: Mapping[str, str]) -> None:
        self.series = series
        self._trends = {id(one): list(trends_of(one, typed_limits)) for one in series}
        self.trends = [trend for trends in self._trends.values() for trend in trends]
        self.renames = list(likely_renames(series))

    @property
    def worse(self) -> bool:
        return any(trend.worse for trend in self.trends)

    def trends_of(self, series: Series) -> Sequence[Trend]:
        return self._trends[id(series)]

    def across(self, rename: Rename) -> Iterator[tuple[Trend, float]]:
        """Each metric's latest level under the new name against its first under the old."""
        firsts = {trend.metric.name: trend.levels.first for trend in self.trends_of(rename.old)}
        for trend in self.trends_of(rename.new):
            if first := firsts.get(trend.metric.name):
                yield trend, trend.levels.latest / first - 1
