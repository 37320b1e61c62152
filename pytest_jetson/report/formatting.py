"""Phrases that every kind of report shares."""

from collections.abc import Mapping, Sequence

from pytest_jetson.records.board import BoardState
from pytest_jetson.records.results import Result
from pytest_jetson.records.units import format_bytes, format_figure, format_mhz

SIMULATED = "Simulated board: the speeds are an ordinary CPU's, and every sensor value is made up."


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


def bandwidth(board: BoardState) -> str:
    if board.bandwidth_gb_s is None:
        return "unknown bandwidth"
    notes = [f"EMC {format_mhz(board.caps_hz['EMC'])}"] if "EMC" in board.caps_hz else []
    notes += [board.bandwidth_source] if board.bandwidth_source != "live" else []
    return f"{board.bandwidth_gb_s:.1f} GB/s ({', '.join(notes)})"


def build(environment: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {environment[name]}" for name in ("L4T", "llama.cpp", "bindings") if name in environment)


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
        ("prefill", figure, "prefill_tok_s"),
        ("change", change, "prefill_tok_s"),
        ("decode", figure, "decode_tok_s"),
        ("change", change, "decode_tok_s"),
        ("pp+tg", figure, "combined_tok_s"),
        ("change", change, "combined_tok_s"),
        ("ceiling", figure, "ceiling_fraction"),
        ("GB/s", figure, "effective_gb_s"),
        ("tok/J", figure, "decode_tok_j"),
        ("headroom", figure, "headroom_mib"),
        ("peak", figure, "peak_temp_c"),
    ]
    cells = [[heading, *(show(result, metric) for result in results)] for heading, show, metric in columns]
    filled = [column for column in cells if any(column[1:])]
    return [[column[row] for column in filled] for row in range(len(results) + 1)]
