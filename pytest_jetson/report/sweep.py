"""What a sweep shows for each model: ratios between modes, and the fastest and most efficient one."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from pytest_jetson.records.results import Result
from pytest_jetson.report import formatting

Size = tuple[int, int]  # prompt and generated tokens


@dataclass(frozen=True)
class Point:
    tok_s: float
    tok_j: float | None


@dataclass(frozen=True)
class Ratio:
    slower: str
    faster: str
    median: float
    least: float
    most: float


@dataclass(frozen=True)
class Series:
    """One model with one set of settings on one board. A cell that failed has no point."""

    board: str
    model: str
    modes: list[str]
    sizes: list[Size]
    points: dict[tuple[Size, str], Point]

    @property
    def ratios(self) -> list[Ratio]:
        """Each mode over the one before, cell by cell."""
        ratios = []
        for low, high in pairwise(self.modes):
            both = [size for size in self.sizes if (size, low) in self.points and (size, high) in self.points]
            if values := [self.points[size, high].tok_s / self.points[size, low].tok_s for size in both]:
                ratios.append(Ratio(low, high, median(values), min(values), max(values)))
        return ratios

    @property
    def headline_size(self) -> Size:
        """The largest workload among those measured in the most modes. Modes are compared on it."""
        return max(self.sizes, key=lambda size: (len(self.at(size)), size))

    def at(self, size: Size) -> dict[str, Point]:
        return {mode: self.points[size, mode] for mode in self.modes if (size, mode) in self.points}

    @property
    def fastest(self) -> str:
        points = self.at(self.headline_size)
        return max(points, key=lambda mode: points[mode].tok_s, default="")

    @property
    def most_efficient(self) -> str:
        points = {
            mode: (point.tok_j, point.tok_s) for mode, point in self.at(self.headline_size).items() if point.tok_j
        }
        return max(points, key=points.__getitem__, default="")


def mode_order(mode: str) -> tuple[float, str]:
    """By power budget, with the uncapped modes last."""
    watts = re.search(r"(\d+)W", mode.upper())
    return (int(watts[1]) if watts else math.inf), mode


def sweep_series(results: Iterable[Result]) -> list[Series]:
    """The models that were measured in several modes or at several sizes."""
    models: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if (m := result.measurement) and m.model and m.workload and m.workload.n_gen:
            models.setdefault((result.board_title, m.model.name), []).append(result)
    series = [
        _series(board, f"{model} {variant}".strip(), members)
        for (board, model), group in models.items()
        for variant, members in _variants(group).items()
    ]
    return [one for one in series if one.points and len(one.modes) * len(one.sizes) > 1]


def _size(result: Result) -> Size:
    assert result.measurement and result.measurement.workload
    return result.measurement.workload.n_prompt, result.measurement.workload.n_gen


def _variants(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Split by what differs, so that no two results share a cell. A context often just follows the prompt."""
    traits = []
    for result in results:
        m = result.measurement
        assert m and m.workload
        traits.append(
            {"method": m.workload.method, "engine": m.engine, "n_depth": m.workload.n_depth}
            | (vars(m.settings) if m.settings else {})
            | {"test": result.test, "name": result.name}
        )
    varying = [name for name in traits[0] if len({trait.get(name) for trait in traits}) > 1]
    for ignored in ({"n_ctx", "test", "name"}, {"test", "name"}, {"name"}, set()):
        labels = [" ".join(f"{name}={trait.get(name)}" for name in varying if name not in ignored) for trait in traits]
        cells = {(label, _size(r), formatting.mode_title(r)) for label, r in zip(labels, results, strict=True)}
        if len(cells) == len(results):
            break
    variants: dict[str, list[Result]] = {}
    for label, result in zip(labels, results, strict=True):
        variants.setdefault(label, []).append(result)
    return variants


def _series(board: str, model: str, results: Sequence[Result]) -> Series:
    points = {
        (_size(r), formatting.mode_title(r)): Point(r.metrics["decode_tok_s"], r.metrics.get("decode_tok_j"))
        for r in results
        if r.complete and "decode_tok_s" in r.metrics and not any(f.spoils_speed for f in r.findings)
    }
    modes = sorted({formatting.mode_title(result) for result in results}, key=mode_order)
    return Series(board, model, modes, sorted(set(map(_size, results))), points)
