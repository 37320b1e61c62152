"""A renamed test starts a new series, which would hide whatever it had lost before."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from difflib import SequenceMatcher
from typing import NamedTuple

from pytest_jetson.analysis.series import Series
from pytest_jetson.records.results import cell_key

_MOST_RUNS_BETWEEN = 2  # of the same board and mode; the renaming itself may have broken a run or two


class Rename(NamedTuple):
    old: Series
    new: Series


def likely_renames(all_series: Sequence[Series]) -> Iterator[Rename]:
    """Pairs a series that ends with a like one that begins then. Among several, the closest names pair first."""
    places: dict[object, list[Series]] = {}
    for series in all_series:
        places.setdefault(cell_key(series.latest)[:2], []).append(series)
    for members in places.values():
        runs = sorted({point.at for series in members for point in series.points})
        candidates = []
        for old in members:
            after = bisect_right(runs, (old.counted or old.points)[-1].at)
            next_runs = runs[after : after + _MOST_RUNS_BETWEEN + 1]
            candidates += [Rename(old, new) for new in members if _begins_in(new, next_runs) and _alike(old, new)]
        ended, begun = set(), set()
        for rename in sorted(candidates, key=_name_likeness, reverse=True):
            if id(rename.old) not in ended and id(rename.new) not in begun:
                ended.add(id(rename.old))
                begun.add(id(rename.new))
                yield rename


def _begins_in(series: Series, runs: Sequence[datetime]) -> bool:
    return (series.counted or series.points)[0].at in runs


def _alike(old: Series, new: Series) -> bool:
    """The same work under another name."""
    if (old.latest.test, old.latest.name) == (new.latest.test, new.latest.name):
        return False
    return _work(old) is not None and _work(old) == _work(new)


def _work(series: Series) -> object:
    m = series.latest.measurement
    return m and (m.engine, m.board.locked, m.model and m.model.sha256, m.settings, m.workload, m.beside)


def _name_likeness(rename: Rename) -> float:
    old, new = (f"{series.latest.test} {series.latest.name}"[-200:] for series in rename)
    return SequenceMatcher(None, old, new).ratio()
