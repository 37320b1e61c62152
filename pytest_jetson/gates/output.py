"""Whether the model still predicts what it did. Fast garbage must not pass."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from pytest_jetson.records.evidence import Prediction
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.results import Measurement

# benchmarks/fingerprint.py measures both sides of this bound.
MOST_DISTANCE = 0.6
_COMPARED = 4
_REMEDY = "read what the model writes on this build. If it is sound, delete the baseline and record it again"


def distance(old: Sequence[Prediction], new: Sequence[Prediction]) -> float:
    """The mean shift in log-probability, in nats, of each side's likeliest tokens."""
    return fmean(shift for a, b in zip(old, new, strict=False) for shift in (*_shifts(a, b), *_shifts(b, a)))


def _shifts(one: Prediction, other: Prediction) -> list[float]:
    # A token that the other side does not list is no likelier there than the last one that it does.
    there = dict(zip(other.tokens, other.logprobs, strict=False))
    best = zip(one.tokens[:_COMPARED], one.logprobs, strict=False)
    return [abs(logprob - there.get(token, min(other.logprobs[-1], logprob))) for token, logprob in best]


def output_findings(old: Measurement | None, new: Measurement) -> Iterator[Finding]:
    if not new.finite:
        yield Finding("wrong-output", "the model's logits hold NaN or infinity", "try the same model on another build")
    if not old:
        return
    for where, before, after in (
        ("on fixed tokens", old.fingerprint, new.fingerprint),
        ("after a whole micro-batch, though not after a short prompt,", old.long_fingerprint, new.long_fingerprint),
    ):
        if before and after and (shift := distance(before, after)) > MOST_DISTANCE:
            kept = sum(a.tokens[0] == b.tokens[0] for a, b in zip(before, after, strict=False))
            message = (
                f"predictions {where} moved by {shift:.2f} nats, where rounding explains up to {MOST_DISTANCE}; "
                f"the likeliest token is the same at {kept} of {len(after)} positions"
            )
            yield Finding("wrong-output", message, _REMEDY)
            return
