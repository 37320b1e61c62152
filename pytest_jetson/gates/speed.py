"""Throughput, latency and energy against a baseline, and a soak against its own start."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_jetson.gates.statistics import Difference, Spread, decide, paired_difference, pooled_difference
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Comparison, Measurement
from pytest_jetson.records.units import counted, format_figure, format_percent


@dataclass(frozen=True)
class Gated:
    label: str
    unit: str
    code: str
    limit: str

    @property
    def higher_is_better(self) -> bool:
        return self.unit == "tok/s"


GATED = {
    "decode_tok_s": Gated("decode", "tok/s", "decode-slower", "decode_tolerance"),
    "prefill_tok_s": Gated("prefill", "tok/s", "prefill-slower", "prefill_tolerance"),
    "combined_tok_s": Gated("prompt and decode together", "tok/s", "decode-slower", "decode_tolerance"),
    "ttft_p50_ms": Gated("time to first token", "ms", "latency-higher", "latency_tolerance"),
    "itl_p50_ms": Gated("inter-token latency", "ms", "latency-higher", "latency_tolerance"),
    "latency_p50_ms": Gated("request latency", "ms", "latency-higher", "latency_tolerance"),
    "decode_mj_per_token": Gated("decode energy", "mJ a token", "energy-higher", "energy_tolerance"),
    "prefill_mj_per_token": Gated("prefill energy", "mJ a token", "energy-higher", "energy_tolerance"),
    "request_mj_per_token": Gated("request energy", "mJ a token", "energy-higher", "energy_tolerance"),
}
UPDATE = "if this is intended, rerun with --jetson-update"
MORE_ROUNDS = "quieten the machine, allow more rounds with --jetson-rounds, or widen the tolerance"


def gated_metrics(measurement: Measurement) -> list[str]:
    # A request is judged by what its user waits for. The engine's own times stand beside that.
    is_request = measurement.workload is not None and measurement.workload.method == "request"
    return [
        metric
        for metric, gated in GATED.items()
        if metric in measurement.samples and not (is_request and gated.higher_is_better)
    ]


def compare_rounds(
    old: Measurement, new: Measurement, limits: Limits, final: bool, paired: bool
) -> Iterator[Comparison]:
    for metric in gated_metrics(new):
        before, after = old.samples.get(metric), new.samples[metric]
        if before:
            spreads = Spread.of(before), Spread.of(after)
            difference = paired_difference(before, after) if paired else pooled_difference(*spreads)
            yield compare(metric, math.exp(spreads[0].mean), difference, limits, final)


def compare(metric: str, old: float, difference: Difference, limits: Limits, final: bool) -> Comparison:
    gated = GATED[metric]
    tolerance: float = getattr(limits, gated.limit)
    log_ratio, margin = difference.log_ratio, difference.margin
    return Comparison(
        metric=metric,
        old=old,
        new=old * math.exp(log_ratio),
        change=math.expm1(log_ratio),
        interval=(math.expm1(log_ratio - margin), math.expm1(log_ratio + margin)) if margin < 20 else None,
        tolerance=tolerance,
        verdict=decide(difference, tolerance, gated.higher_is_better, final),
    )


def comparison_findings(comparisons: Iterable[Comparison], rounds: int, live: bool) -> Iterator[Finding]:
    for comparison in comparisons:
        gated = GATED[comparison.metric]
        interval = "no interval"
        if comparison.interval:
            interval = f"interval {comparison.interval[0]:+.1%} to {comparison.interval[1]:+.1%}"
        figures = (
            f"{format_figure(comparison.new)} {gated.unit} against {'the old engine at' if live else 'a baseline of'} "
            f"{format_figure(comparison.old)} ({comparison.change:+.1%}, {interval}; "
            f"tolerance {format_percent(comparison.tolerance)})"
        )
        if comparison.verdict == "worse":
            named = gated.code.startswith(gated.label)
            yield Finding(gated.code, figures if named else f"{gated.label} {figures}", "" if live else UPDATE)
        elif comparison.verdict == "better":
            stale = "" if live else "the baseline now leaves slack for a regression: rerun with --jetson-update"
            yield Finding("faster", f"{gated.label} {figures}", stale)
        elif comparison.verdict == "undecided":
            yield Finding("inconclusive", f"{gated.label} after {counted(rounds, 'round')}: {figures}", MORE_ROUNDS)


def droop_findings(measurement: Measurement, limits: Limits) -> Iterator[Finding]:
    if "last_five_tok_s" not in measurement.samples:
        return
    first, last = (Spread.of(measurement.samples[f"{end}_five_tok_s"]) for end in ("first", "last"))
    # Five neighbours can agree by chance, so the noise is at least that of the whole run.
    difference = pooled_difference(first, last, measurement.figures.get("soak_noise", 0.0))
    if (droop := -math.expm1(difference.log_ratio)) <= limits.max_droop:
        return
    message = (
        f"decode fell from {format_figure(math.exp(first.mean))} tok/s in the first five repetitions to "
        f"{format_figure(math.exp(last.mean))} in the last five "
        f"({-droop:+.1%}; limit {format_percent(limits.max_droop)})"
    )
    if decide(difference, limits.max_droop, higher_is_better=True, final=True) == "worse":
        yield Finding("droop", message, "look at clocks and temperature over time in the --jetson-html report")
    else:
        yield Finding("inconclusive", f"{message}, which this run's noise could explain", "use a larger n_gen")
