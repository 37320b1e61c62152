"""Splits a series of figures into level and drifting stretches.

The work is done on logarithms, in units of the series' own noise. Single wild runs are set aside, likely boundaries
are listed, and dynamic programming picks those that explain the most, at a price for each boundary and each slope.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

FEWEST_RUNS = 5  # to estimate the noise, and to tell a wild run from a step
LEAST_CHANGE = 0.01  # A smaller step or drift counts towards the level, but is not worth naming.
_LEAST_NOISE = 0.002  # A board with locked clocks repeats itself to 0.02%, which would make a step of everything.
_MOST_RUNS_THAT_STEPS_BLUR = 20
_WILD_SIGMAS = 3.5
_STEP_SIGMAS = 4.0
_WINDOWS = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Stretch:
    """The runs `first` to `last`, both included, and the fitted level at each end."""

    first: int
    last: int
    start_level: float
    end_level: float

    @property
    def runs(self) -> int:
        return self.last - self.first + 1

    @property
    def change(self) -> float:
        return self.end_level / self.start_level - 1


class Jump(NamedTuple):
    before: Stretch
    after: Stretch

    @property
    def change(self) -> float:
        return self.after.start_level / self.before.end_level - 1


@dataclass(frozen=True)
class Levels:
    stretches: tuple[Stretch, ...]
    jumps: tuple[Jump, ...]
    least_visible: float | None = None  # about the smallest step that the noise lets one see; None among too few runs

    @property
    def drifts(self) -> list[Stretch]:
        return [stretch for stretch in self.stretches if abs(stretch.change) >= LEAST_CHANGE]

    @property
    def first(self) -> float:
        return self.stretches[0].start_level

    @property
    def latest(self) -> float:
        return self.stretches[-1].end_level

    @property
    def change(self) -> float:
        return self.latest / self.first - 1


def find_levels(values: Sequence[float], tolerance: float) -> Levels:
    """`values` are positive, oldest first. Among too few to show their noise, a step is any move past `tolerance`."""
    if len(values) < FEWEST_RUNS:
        runs = [Stretch(index, index, value, value) for index, value in enumerate(values)]
        moves = [Jump(*pair) for pair in pairwise(runs)]
        return Levels(tuple(runs), tuple(move for move in moves if abs(move.change) > tolerance))
    logs = np.log(np.asarray(values, dtype=np.float64))
    moves_log = np.diff(logs) - np.median(np.diff(logs))
    noise = _noise(moves_log)
    if _least_visible(noise, len(values)) > tolerance and (calm := _noise_before_a_departure(logs, tolerance)) < noise:
        moves_log, noise = np.diff(logs), calm
    stretches = list(_fit(logs, np.flatnonzero(~_leaps_and_returns(moves_log / noise)), noise))
    # A wild run at either end has no way back to give it away.
    if len(stretches) > 1 and _rests_on_one_run(stretches[0], stretches[1], logs, noise):
        del stretches[0]
    if len(stretches) > 1 and _rests_on_one_run(stretches[-1], stretches[-2], logs, noise):
        del stretches[-1]
    jumps = [Jump(*pair) for pair in pairwise(stretches)]
    visible = _least_visible(noise, len(values))
    return Levels(tuple(stretches), tuple(jump for jump in jumps if _is_step(jump, noise)), visible)


def _fit(logs: Floats, kept: Indices, noise: float) -> Iterator[Stretch]:
    for start, stop, sloped in _partition(kept.astype(np.float64), (logs[kept] - logs[0]) / noise):
        runs = kept[start:stop]
        line = np.polyfit(runs - runs[0], logs[runs], 1 if sloped else 0)
        start_level, end_level = np.exp(np.polyval(line, [0, runs[-1] - runs[0]])).tolist()
        yield Stretch(int(runs[0]), int(runs[-1]), start_level, end_level)


def _noise(moves: Floats) -> float:
    """One run's standard deviation, from the moves between neighbours, less those that are steps or wild runs."""
    # Of normal values, 70% lie within about one standard deviation.
    rough = np.sort(np.abs(moves))[int(0.7 * (len(moves) - 1))]
    ordinary = moves[np.abs(moves) <= 3.5 * rough]
    return max(math.sqrt(np.mean(ordinary**2) / 2), _LEAST_NOISE)


def _noise_before_a_departure(logs: Floats, tolerance: float) -> float:
    """In a short series, a few large steps pass for noise. They are not, if all later runs lie far to one side."""
    for count in range(min(len(logs) - 2, _MOST_RUNS_THAT_STEPS_BLUR), 1, -1):
        noise, later = max(float(logs[:count].std(ddof=1)), _LEAST_NOISE), logs[count:] - logs[:count].mean()
        if max(later.min(), -later.max()) > max(3 * tolerance, 10 * noise):
            return noise
    return math.inf


def _least_visible(noise: float, count: int) -> float:
    return math.expm1(noise * math.sqrt(4 * _price(count) / count))


def _leaps_and_returns(moves: Floats) -> NDArray[np.bool_]:
    """For each run, whether the series leaps to it and straight back."""
    leaps = np.abs(moves) > _WILD_SIGMAS
    return np.pad(leaps[:-1] & leaps[1:] & (moves[:-1] * moves[1:] < 0), 1)


def _rests_on_one_run(end: Stretch, inner: Stretch, logs: Floats, noise: float) -> bool:
    level = inner.end_level if inner.last < end.first else inner.start_level
    apart = np.abs(logs[end.first : end.last + 1] - math.log(level)) > _WILD_SIGMAS * noise
    return end.runs < FEWEST_RUNS and inner.runs > 1 and int(apart.sum()) < 2


def _price(count: int) -> float:
    """A long series has more places where noise can look like a step, and a short one knows its noise less well."""
    return (13 + 2 * math.log(count)) * (1 + 8 / count)


def _likely_boundaries(scaled: Floats) -> Indices:
    """Where the means on either side differ most, so that a long series need not be tried at every run."""
    count = len(scaled)
    sums = np.concatenate([[0.0], np.cumsum(scaled)])
    found = [np.linspace(0, count, 65).astype(np.intp)]  # Where a drift begins, no means differ.
    for width in (width for width in _WINDOWS if 2 * width <= count):
        contrast = np.abs(sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]) / math.sqrt(2 * width)
        nearby = sliding_window_view(np.pad(contrast, width - 1), 2 * width - 1).max(axis=1)
        peaks = np.flatnonzero((contrast > 3) & (contrast == nearby)) + width
        found += [peaks - 1, peaks, peaks + 1]
    return np.unique(np.concatenate(found))


def _partition(runs: Floats, scaled: Floats) -> list[tuple[int, int, bool]]:
    """The cheapest stretches as (start, stop, sloped). A stretch costs its squared errors plus the prices."""
    price = _price(len(scaled))
    bounds = _likely_boundaries(scaled)
    terms = np.array([np.ones_like(runs), runs, scaled, runs**2, runs * scaled, scaled**2])
    totals = np.pad(np.cumsum(terms, axis=1), ((0, 0), (1, 0)))[:, bounds]
    cost = np.zeros(len(bounds))
    last_stretch = [(0, False)]
    for stop in range(1, len(bounds)):
        count, x, y, xx, xy, yy = totals[:, stop, None] - totals[:, :stop]
        explained = (xy - x * y / count) ** 2 / np.maximum(xx - x * x / count, 1e-9)
        slope_gain = np.where(count >= FEWEST_RUNS, np.maximum(explained - price, 0), 0)
        costs = cost[:stop] + (yy - y * y / count) - slope_gain + price
        start = int(costs.argmin())
        cost[stop] = costs[start]
        last_stretch.append((start, bool(slope_gain[start])))
    return list(_walk_back(bounds, last_stretch))[::-1]


def _walk_back(bounds: Indices, last_stretch: Sequence[tuple[int, bool]]) -> Iterator[tuple[int, int, bool]]:
    stop = len(bounds) - 1
    while stop:
        start, sloped = last_stretch[stop]
        yield int(bounds[start]), int(bounds[stop]), sloped
        stop = start


def _is_step(jump: Jump, noise: float) -> bool:
    """False where a drift merely begins or ends."""
    # The end of a fitted slope has four times the variance of a mean.
    variance = sum((4 if side.change else 1) / side.runs for side in jump)
    return abs(math.log1p(jump.change)) >= max(LEAST_CHANGE, _STEP_SIGMAS * noise * math.sqrt(variance))
