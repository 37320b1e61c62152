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
            "tok/J": formatting.figure(result, "decode_tok_j"),
            "left": formatting.figure(result, "headroom_mib"),
        }
        return Entry(
            speed=f"{formatting.figure(result, row.metric)} {row.scale.unit}",
            share=result.metrics[row.metric] / self._tops[row.metric],
            costs=tuple(f"{figure} {unit}" for unit, figure in costs.items() if figure),
            failure=failure,
            honours=_honours(row, mode),
        )

    @property
    def fronts(self) -> list[Front]:
        """Speeds of different workloads cannot be compared, so each has its own."""
        workloads: dict[str, dict[tuple[str, str], Tradeoff]] = {}
        for row in self.rows:
            for mode, result in row.headline.items():
                if not result.failed and row.metric == "decode_tok_s" and (tok_j := result.metrics.get("decode_tok_j")):
                    point = Tradeoff(result.metrics[row.metric], tok_j)
                    workloads.setdefault(formatting.workload_name(result), {})[row.model, mode] = point
        return [Front(workload, points) for workload, points in workloads.items() if len(points) > 1]


def _honours(row: Series, mode: str) -> str:
    winners = {"fastest": row.fastest, "most efficient": row.most_efficient}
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
