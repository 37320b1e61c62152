"""Which figures of a result are followed from run to run, and how far each may move."""

from collections.abc import Mapping
from typing import NamedTuple

from pytest_jetson.records.limits import Limits
from pytest_jetson.records.metrics import METRICS
from pytest_jetson.records.results import Result


class Followed(NamedTuple):
    name: str
    label: str
    unit: str
    higher_is_better: bool
    code: str  # the finding that a loss would be in a single run
    tolerance: float

    def is_worse(self, change: float) -> bool:
        return round(-change if self.higher_is_better else change, 9) > self.tolerance


_MEMORY = {
    "headroom_mib": ("headroom", True, "headroom-shrank"),
    "buffers_mib": ("engine buffers", False, "memory-grew"),
}
TOLERANCES = (*dict.fromkeys(gated.limit for gated in METRICS.values()), "memory_tolerance")


def followed_names(result: Result) -> list[str]:
    """Those that a baseline gates."""
    m = result.measurement
    return [
        name
        for name in (*([metric.name for metric in m.gated] if m and m.samples else METRICS), *_MEMORY)
        if name in result.metrics
    ]


def followed_metrics(result: Result, typed_limits: Mapping[str, str]) -> list[Followed]:
    """`typed_limits` take the place of those that the result was judged by."""
    typed = {name: text for name, text in {**result.limits, **typed_limits}.items() if name in TOLERANCES}
    limits = Limits().overridden(typed)
    return [_followed(name, limits) for name in followed_names(result)]


def _followed(name: str, limits: Limits) -> Followed:
    if gated := METRICS.get(name):
        return Followed(name, gated.label, gated.unit, gated.higher_is_better, gated.finding, gated.tolerance(limits))
    label, higher_is_better, code = _MEMORY[name]
    return Followed(name, label, "MiB", higher_is_better, code, limits.memory_tolerance)
