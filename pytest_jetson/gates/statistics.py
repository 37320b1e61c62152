"""How sure a difference is. Everything works on logarithms, so that a difference is a ratio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median

from pytest_jetson.records.results import Measurement

# One-sided. It is this strict because the same rounds are looked at again each time one is added.
CONFIDENCE = 0.9995
SINGLE_LOOK_CONFIDENCE = 0.99  # For samples to which none can be added, such as the repetitions in a saved file.
PAIRED_CONFIDENCE = 0.98  # Both sides of a pair wander together, so their ratio does not.

# A stalled round lies this far from the others, both as a ratio and in their deviations.
_STALL_GAP, _STALL_DEVIATIONS = 0.05, 5
# One round in this many may be set aside. More stalls than that are how the build behaves, and all of them count.
_ROUNDS_A_STALL = 5
# Noise of this size comes from other work on the machine. It wanders, so neighbouring rounds agree too well.
_WANDERING_DEVIATION = 0.05


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float
    count: int
    stalls: int = 0  # rounds that were set aside, and are not in the count

    @classmethod
    def of(cls, values: Sequence[float], rounds_a_stall: int = _ROUNDS_A_STALL) -> "Spread":
        """Of the steady rounds among these."""
        logs = [math.log(value) for value in values]
        steady = _steady(logs, rounds_a_stall)
        return _spread([logs[index] for index in steady], len(logs) - len(steady))

    @classmethod
    def within(cls, measurement: Measurement, metric: str, rounds_a_stall: int = _ROUNDS_A_STALL) -> "Spread":
        values = measurement.samples[metric]
        if measurement.workload and not measurement.workload.may_stall:
            return _spread([math.log(value) for value in values])
        return cls.of(values, rounds_a_stall)

    @property
    def centre(self) -> float:
        return math.exp(self.mean)

    @property
    def may_stall_often(self) -> bool:
        """Whether it takes more rounds to tell a rare stall from a frequent one."""
        return self.count + self.stalls <= self.stalls * _ROUNDS_A_STALL


def _spread(logs: Sequence[float], stalls: int = 0) -> Spread:
    mean = math.fsum(logs) / len(logs)
    squares = math.fsum((value - mean) ** 2 for value in logs)
    return Spread(mean, math.sqrt(squares / max(len(logs) - 1, 1)), len(logs), stalls)


def _steady(logs: Sequence[float], rounds_a_stall: int = _ROUNDS_A_STALL) -> list[int]:
    """The indices of the values that are not far out."""
    middle = median(logs)
    ranked = sorted(range(len(logs)), key=lambda index: abs(logs[index] - middle))
    fewest = max(len(logs) - max(len(logs) // rounds_a_stall, 1), 2)
    for kept in range(fewest, len(logs)):
        rest = _spread([logs[index] for index in ranked[:kept]])
        if abs(logs[ranked[kept]] - rest.mean) > max(_STALL_GAP, _STALL_DEVIATIONS * rest.deviation):
            return ranked[:kept]
    return ranked


@dataclass(frozen=True)
class Difference:
    """log(new / old), give or take `margin`, which is infinite where nothing shows the noise."""

    log_ratio: float
    margin: float
    needs_more_rounds: bool = False  # whatever the interval says


@lru_cache(maxsize=1024)
def _t_value(degrees: float, confidence: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, confidence))


def _margin(variance: float, degrees: float, confidence: float) -> float:
    return _t_value(round(degrees, 1), confidence) * math.sqrt(variance) if degrees > 0 else math.inf


def unpaired_difference(
    old: Spread, new: Spread, least_deviation: float = 0.0, confidence: float = CONFIDENCE
) -> Difference:
    """Between samples that were taken at different times."""
    degrees = old.count + new.count - 2
    squares = (old.count - 1) * old.deviation**2 + (new.count - 1) * new.deviation**2
    pooled = max(squares / max(degrees, 1), least_deviation**2)
    margin = _margin(pooled * (1 / old.count + 1 / new.count), degrees, confidence)
    # Pooling lends a quiet side's calm to a noisy one. Welch's bound does not, but at full confidence it would
    # keep even a quiet board from being decided in three rounds. So it is a floor, at three times the error rate.
    margin = max(margin, _welch_margin(old, new, 1 - 3 * (1 - confidence)))
    wandering = min(max(old.deviation, new.deviation) / _WANDERING_DEVIATION, 1) ** 4
    return Difference(new.mean - old.mean, margin * (1 + wandering), new.may_stall_often)


def _welch_margin(old: Spread, new: Spread, confidence: float) -> float:
    parts = [(side.deviation**2 / side.count, side.count - 1) for side in (old, new) if side.deviation > 1e-9]
    if not parts:
        return 0.0
    variance = sum(part for part, _ in parts)
    degrees = variance**2 / sum(part**2 / own_degrees for part, own_degrees in parts)
    # With one degree of freedom, as from two rounds, the bound is so wide that even a tenfold loss stays undecided.
    return _margin(variance, max(degrees, 2), confidence)


def paired_difference(old: Sequence[float], new: Sequence[float]) -> Difference:
    """Between samples that were taken side by side. Even pairs started the old side first, and odd ones the new."""
    logs = [math.log(after / before) for before, after in zip(old, new, strict=False)]
    steady = _steady(logs)
    ratios = _spread([logs[index] for index in steady], len(logs) - len(steady))
    estimates = [(_margin(ratios.deviation**2 / ratios.count, ratios.count - 1, PAIRED_CONFIDENCE), ratios.mean)]
    # The process that starts first gets other pages of memory, which can be worth several percent either way.
    # That cancels between the two orders, so only the spread within an order is noise.
    orders = [[logs[index] for index in steady if index % 2 == parity] for parity in (0, 1)]
    if min(map(len, orders)) >= 2:
        even, odd = map(_spread, orders)
        degrees = ratios.count - 2
        within = sum((order.count - 1) * order.deviation**2 for order in (even, odd)) / degrees
        variance = within * (1 / even.count + 1 / odd.count) / 4
        estimates.append((_margin(variance, degrees, PAIRED_CONFIDENCE), (even.mean + odd.mean) / 2))
    margin, log_ratio = min(estimates)
    return Difference(log_ratio, margin, ratios.may_stall_often)


def allowed_loss(tolerance: float, higher_is_better: bool) -> float:
    return -math.log1p(-tolerance) if higher_is_better else math.log1p(tolerance)


def early_verdict(difference: Difference, tolerance: float, higher_is_better: bool) -> str:
    """worse, fine, better or undecided, while rounds can be added: the whole interval must lie on one side."""
    loss = -difference.log_ratio if higher_is_better else difference.log_ratio
    allowed = allowed_loss(tolerance, higher_is_better)
    if loss - difference.margin > allowed:
        return "worse"
    if (most := loss + difference.margin) <= allowed:
        return "better" if most < 0 and -loss > allowed else "fine"
    return "undecided"


def final_verdict(difference: Difference, tolerance: float, higher_is_better: bool) -> str:
    """After the last round, it is enough for a loss to be real and for its estimate to be past the tolerance."""
    loss = -difference.log_ratio if higher_is_better else difference.log_ratio
    if loss > max(difference.margin, allowed_loss(tolerance, higher_is_better)):
        return "worse"
    return early_verdict(difference, tolerance, higher_is_better)
