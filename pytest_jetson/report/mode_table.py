"""A sweep at a glance: for each board, one table of model x mode, and the speed and energy front."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_jetson.analysis.front import Tradeoff, speed_energy_front
from pytest_jetson.records.results import Result
from pytest_jetson.report import formatting
from pytest_jetson.report.sweep import Series, mode_order


@dataclass(frozen=True)
class Entry:
    """One model in one mode. A result whose figures are in doubt has its verdict alone."""

    speed: str = ""
    share: float = 0.0  # of the table's highest figure of that kind
    costs: tuple[str, ...] = ()
    failure: str = ""
    honours: str = ""


@dataclass(frozen=True)
class Front:
    """The passing cells of one workload, by model and mode."""

    workload: str
    speed: str  # the label of its measure of speed
    points: dict[tuple[str, str], Tradeoff]

    @cached_property
    def unbeaten(self) -> list[tuple[str, str]]:
        return speed_energy_front(self.points)


@dataclass(frozen=True)
class ModeTable:
    board: str
    rows: list[Series]

    @cached_property
    def modes(self) -> list[str]:
        return sorted({mode for row in self.rows for mode in row.modes}, key=mode_order)

    @cached_property
    def _tops(self) -> dict[str, float]:
        return highest((row.metric, result) for row in self.rows for result in row.headline.values())

    def entry(self, row: Series, mode: str) -> Entry:
        if (result := row.cells.get((row.headline_size, mode))) is None:
            return Entry()
        failure = formatting.verdict(result) if result.failed or not result.complete else ""
        if mode not in row.headline:
            return Entry(failure=failure)
        costs = {
            "W": formatting.watts(result),
            "tok/J": formatting.efficiency(result),
            "left": formatting.figure(result, "headroom_mib"),
        }
        return Entry(
            speed=row.scale.amount(result.metrics[row.metric]),
            share=result.metrics[row.metric] / self._tops[row.metric],
            costs=tuple(f"{figure} {unit}" for unit, figure in costs.items() if figure),
            failure=failure,
            honours=_honours(row, mode),
        )

    @property
    def fronts(self) -> list[Front]:
        """Speeds of different workloads cannot be compared, so each has its own."""
        fronts: dict[str, Front] = {}
        for row in self.rows:
            for mode, result in row.headline.items():
                m, tok_j = result.measurement, result.metrics.get(row.efficiency)
                if m and m.workload and tok_j and not result.failed:
                    alike = repr((m.workload.identity | {"repetitions": 0}, m.beside, row.metric, row.efficiency))
                    front = fronts.setdefault(alike, Front(m.workload.default_name, row.scale.label, {}))
                    front.points[row.model, mode] = Tradeoff(result.metrics[row.metric], tok_j)
        return [front for front in fronts.values() if len(front.points) > 1]


def _honours(row: Series, mode: str) -> str:
    winners = {"fastest" if row.scale.unit else "best": row.fastest, "most efficient": row.most_efficient}
    won = " and ".join(f"{name} (tie)" if modes[1:] else name for name, modes in winners.items() if mode in modes)
    some_failed = any(result.failed for (size, _), result in row.cells.items() if size == row.headline_size)
    return f"{won} of those that passed" if won and some_failed else won


def highest(figures: Iterable[tuple[str, Result]]) -> dict[str, float]:
    """The top of each metric's scale, which all models share."""
    tops: dict[str, float] = {}
    for metric, result in figures:
        tops[metric] = max(tops.get(metric, 0.0), result.metrics.get(metric, 0.0))
    return tops


def mode_tables(series: Sequence[Series]) -> list[ModeTable]:
    boards: dict[str, list[Series]] = {}
    for one in series:
        if one.modes[1:]:
            boards.setdefault(one.board, []).append(one)
    return [ModeTable(board, rows) for board, rows in boards.items()]
