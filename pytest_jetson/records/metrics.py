"""The figures that are gated against a reference: one row a metric."""

from dataclasses import dataclass

from pytest_jetson.records.limits import Limits
from pytest_jetson.records.units import format_figure

HIGHER, LOWER = "higher", "lower"


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    better: str
    limit: str | float  # the name of its tolerance, or for a test's own figure the tolerance itself
    finding: str  # the code for a change past that tolerance
    phase: str  # A workload gates the metrics of the phases that it has.
    from_sensor: bool = False  # Read from the board, so only with one engine on it, and only in a long enough phase.

    @property
    def higher_is_better(self) -> bool:
        return self.better == HIGHER

    def amount(self, value: float) -> str:
        return f"{format_figure(value)} {self.unit}".rstrip()

    def is_on(self, limits: Limits) -> bool:
        return not isinstance(self.limit, str) or getattr(limits, self.limit) is not None

    def tolerance(self, limits: Limits) -> float:
        tolerance: float = getattr(limits, self.limit) if isinstance(self.limit, str) else self.limit
        return tolerance


def _energy(phase: str) -> Metric:
    name, label = f"{phase}_mj_per_token", f"{phase} energy"
    return Metric(name, label, "mJ a token", LOWER, "energy_tolerance", "energy-higher", phase, from_sensor=True)


# From a start with the model out of the page cache until it is ready. It is no workload's phase, and off by default.
LOAD = Metric("load_s", "load", "s", LOWER, "load_tolerance", "load-slower", "load")

# fmt: off
_ROWS = (
    Metric("decode_tok_s", "decode", "tok/s", HIGHER, "decode_tolerance", "decode-slower", "decode"),
    Metric("prefill_tok_s", "prefill", "tok/s", HIGHER, "prefill_tolerance", "prefill-slower", "prefill"),
    # Only llama-bench's own files time both phases as one.
    Metric("combined_tok_s", "prompt and decode together", "tok/s", HIGHER, "decode_tolerance", "decode-slower",
           "decode"),
    Metric("ttft_p50_ms", "time to first token", "ms", LOWER, "latency_tolerance", "latency-higher", "request"),
    Metric("itl_p50_ms", "inter-token latency", "ms", LOWER, "latency_tolerance", "latency-higher", "request"),
    Metric("latency_p50_ms", "request latency", "ms", LOWER, "latency_tolerance", "latency-higher", "request"),
    Metric("call_p50_ms", "call latency", "ms", LOWER, "latency_tolerance", "latency-higher", "call"),
    Metric("call_mj", "call energy", "mJ", LOWER, "energy_tolerance", "energy-higher", "call", from_sensor=True),
    Metric("throughput_tok_s", "throughput", "tok/s", HIGHER, "decode_tolerance", "decode-slower", "request"),
    _energy("decode"),
    _energy("prefill"),
    _energy("request"),
    LOAD,
)
# fmt: on
METRICS = {metric.name: metric for metric in _ROWS}
