"""Phrases that every kind of report shares."""

from collections.abc import Mapping, Sequence

from pytest_jetson.records.board import BoardState
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.metrics import HIGHER, METRICS, Metric
from pytest_jetson.records.results import Change, Result
from pytest_jetson.records.units import format_bytes, format_figure, format_mhz

SIMULATED = "Simulated board: the speeds are not a Jetson's, and every sensor value is made up."
_TABULATED = "prefill_tok_s", "decode_tok_s"
_PERCENTILES = "ttft_p50_ms", "itl_p50_ms", "latency_p50_ms"


def metric_of(result: Result, name: str) -> Metric:
    """A name that this version does not know is shown as it is."""
    own = result.measurement.gated if result.measurement else []
    known = next((metric for metric in own if metric.name == name), None) or METRICS.get(name)
    return known or Metric(name, name, "", HIGHER, "", "", "")


def is_sound(result: Result) -> bool:
    """Whether its speed can be believed, even if it failed a gate."""
    return result.complete and not any(finding.spoils_speed for finding in result.findings)


def speed_metric(result: Result) -> str:
    return next(
        (m for m in ("decode_tok_s", "throughput_tok_s", "call_p50_ms", "prefill_tok_s") if m in result.metrics), ""
    )


def subject(result: Result) -> str:
    m = result.measurement
    return m.model.name if m and m.model else result.test


def workload_name(result: Result) -> str:
    m = result.measurement
    return m.workload.default_name if m and m.workload else result.name


def day(result: Result) -> str:
    return result.measurement.measured_at[:10] if result.measurement else ""


def watts(result: Result) -> str:
    return next(filter(None, (figure(result, f"{phase}_w") for phase in ("decode", "request", "prefill", "call"))), "")


def other_figures(result: Result) -> str:
    """What is gated but has no column in `table`. Energy and latencies are shown elsewhere, so only their changes."""
    gated = result.measurement.gated if result.measurement else []
    parts = []
    for name in dict.fromkeys([*(metric.name for metric in gated), *(c.metric for c in result.comparisons)]):
        metric, moved = metric_of(result, name), change(result, name)
        if name in _TABULATED or name not in result.metrics:
            continue
        if metric.from_sensor or (name in _PERCENTILES and latencies(result)):
            parts += [f"{metric.label} {moved}"] if moved else []
        else:
            text = f"{metric.label} {format_figure(result.metrics[name])} {metric.unit}".strip()
            parts.append(f"{text} ({moved})" if moved else text)
    return ", ".join(parts)


def verdict(result: Result) -> str:
    codes = dict.fromkeys(finding.code for finding in result.findings if finding.fails)
    if codes or result.error:
        return ", ".join(codes) or "failed"
    if not result.complete:
        return "waived"
    if result.excused:
        return "xfail"
    if result.measurement and not result.measurement.workload:
        return "watched"
    return result.baseline if result.baseline in ("recorded", "updated") else "ok"


def title(result: Result) -> str:
    engine = "" if result.engine in ("python", "none") else result.engine
    return " ".join(filter(None, (result.test, result.name, engine)))


def mode_title(result: Result) -> str:
    locked = result.measurement and result.measurement.board.locked
    return f"{result.mode} (clocks locked)" if locked else result.mode


def place(result: Result) -> str:
    where = [] if result.board == "unknown" else [result.board_title, mode_title(result)]
    return ", ".join([title(result), *where])


def finding(found: Finding) -> str:
    return f"{found.code} (waived): {found.message}" if found.waived else f"{found.code}: {found.message}"


def changed(difference: Change) -> str:
    return f"{difference.what} {difference.old} -> {difference.new}"


def bandwidth(board: BoardState) -> str:
    if board.bandwidth_gb_s is None:
        return "unknown bandwidth"
    notes = [f"EMC {format_mhz(board.caps_hz['EMC'])}"] if "EMC" in board.caps_hz else []
    if board.bandwidth_source not in ("", "live"):
        notes.append(board.bandwidth_source)
    return f"{board.bandwidth_gb_s:.1f} GB/s ({', '.join(notes)})" if notes else f"{board.bandwidth_gb_s:.1f} GB/s"


def build(environment: Mapping[str, str]) -> str:
    names = "L4T", "Ollama", "llama.cpp", "bindings"
    return ", ".join(f"{name} {environment[name]}" for name in names if name in environment)


def builds(results: Sequence[Result]) -> list[str]:
    """A result without samples, such as a failed load's, may not know its whole build."""
    measured = (result.measurement for result in results if result.measurement and result.measurement.samples)
    return list(dict.fromkeys(filter(None, (build(measurement.environment) for measurement in measured))))


def figure(result: Result, metric: str) -> str:
    """A metric as a table shows it, or nothing if it was not measured."""
    if (value := result.metrics.get(metric)) is None:
        return ""
    if metric.endswith("_fraction"):
        return f"{value:.0%}"
    if metric.endswith("_mib"):
        return format_bytes(value * 2**20)
    return f"{value:.0f} C" if metric.endswith("_c") else format_figure(value)


def change(result: Result, metric: str) -> str:
    comparison = result.comparison(metric)
    return f"{comparison.change:+.1%}" if comparison else ""


def latencies(result: Result) -> str:
    """A request's percentiles, or nothing for another kind of measurement."""
    if "ttft_p90_ms" not in result.metrics:
        return ""
    parts = {"TTFT": "ttft_{}_ms", "ITL": "itl_{}_ms", "latency": "latency_{}_ms", "per user": "user_{}_tok_s"}
    texts = [
        f"{label} {'/'.join(figure(result, name.format(rank)) for rank in ('p50', 'p90', 'p99'))} "
        + ("ms" if name.endswith("ms") else "tok/s")
        for label, name in parts.items()
    ]
    stall = figure(result, "longest_stall_ms")
    return f"p50/p90/p99: {', '.join(texts)}" + (f"; longest stall {stall} ms" if stall else "")


def energy(result: Result) -> str:
    """Each phase's power and efficiency: the module's, then each rail's."""
    phases = []
    for phase in ("prefill", "decode", "request"):
        rails = [name.removeprefix(f"{phase}_tok_j") for name in result.metrics if name.startswith(f"{phase}_tok_j")]
        texts = [
            f"{rail[1:] or 'module'} {figure(result, f'{phase}_w{rail}')} W, "
            f"{figure(result, f'{phase}_tok_j{rail}')} tok/J"
            for rail in sorted(rails)
        ]
        phases += [f"{phase}: {'; '.join(texts)}"] * bool(texts)
    return "\n".join(phases)


def table(results: Sequence[Result]) -> list[list[str]]:
    """The headline figures under their headings, without the columns that nothing fills."""
    columns = [
        ("prefill tok/s", figure, "prefill_tok_s"),
        ("change", change, "prefill_tok_s"),
        ("decode tok/s", figure, "decode_tok_s"),
        ("change", change, "decode_tok_s"),
        ("ceiling", figure, "ceiling_fraction"),
        ("watts", lambda result, _: watts(result), ""),
        ("tok/J", figure, "decode_tok_j"),
        ("headroom", figure, "headroom_mib"),
        ("peak", figure, "peak_temp_c"),
    ]
    cells = [[heading, *(show(result, metric) for result in results)] for heading, show, metric in columns]
    filled = [column for column in cells if any(column[1:])]
    return [[column[row] for column in filled] for row in range(len(results) + 1)]
