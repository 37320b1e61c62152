"""How sure a difference is. Everything works on logarithms, so that a difference is a ratio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

# One-sided. It is this strict because the same rounds are looked at again each time one is added,
# and because a shared machine's noise wanders, which makes neighbouring rounds agree too well.
CONFIDENCE = 0.9995
SINGLE_LOOK_CONFIDENCE = 0.99  # For the repetitions in a saved file, to which none can be added.
PAIRED_CONFIDENCE = 0.98  # Both sides of a pair wander together, so their ratio does not.


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        logs = [math.log(value) for value in values]
        return cls(fmean(logs), stdev(logs) if len(logs) > 1 else 0.0, len(logs))


@dataclass(frozen=True)
class Difference:
    """log(new / old), give or take `margin`, which is infinite where nothing shows the noise."""

    log_ratio: float
    margin: float


def _margin(deviation: float, weight: float, degrees: int, confidence: float = CONFIDENCE) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, confidence)) * deviation * math.sqrt(weight) if degrees > 0 else math.inf


def pooled_difference(
    old: Spread, new: Spread, least_deviation: float = 0.0, confidence: float = CONFIDENCE
) -> Difference:
    degrees = old.count + new.count - 2
    squares = (old.count - 1) * old.deviation**2 + (new.count - 1) * new.deviation**2
    deviation = max(math.sqrt(squares / max(degrees, 1)), least_deviation)
    return Difference(new.mean - old.mean, _margin(deviation, 1 / old.count + 1 / new.count, degrees, confidence))


def paired_difference(old: Sequence[float], new: Sequence[float]) -> Difference:
    ratios = Spread.of([after / before for before, after in zip(old, new, strict=False)])
    return Difference(ratios.mean, _margin(ratios.deviation, 1 / ratios.count, ratios.count - 1, PAIRED_CONFIDENCE))


def decide(difference: Difference, tolerance: float, higher_is_better: bool, final: bool) -> str:
    """worse, fine, better or undecided.

    While rounds can still be added, the whole interval must lie on one side of the tolerance.
    After the last, it is enough for a loss to be real and for its estimate to be past the tolerance.
    """
    loss = -difference.log_ratio if higher_is_better else difference.log_ratio
    allowed = -math.log1p(-tolerance) if higher_is_better else math.log1p(tolerance)
    least, most = loss - difference.margin, loss + difference.margin
    if least > allowed or (final and least > 0 and loss > allowed):
        return "worse"
    if most <= allowed:
        return "better" if most < 0 and -loss > allowed else "fine"
    return "undecided"


def percentile(values: Sequence[float], fraction: float) -> float:
    """Linear between ranks, as numpy and aiperf do it."""
    ordered = sorted(values)
    below, part = divmod(fraction * (len(ordered) - 1), 1)
    return ordered[int(below)] * (1 - part) + ordered[min(int(below) + 1, len(ordered) - 1)] * part
