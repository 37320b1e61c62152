"""Whether memory was left, by itself and against the baseline."""

from collections.abc import Iterable, Iterator
from statistics import median

from pytest_jetson.gates.gate import ALWAYS, Evidence, Need, comparing_gate, gate
from pytest_jetson.records.evidence import Load
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Measurement
from pytest_jetson.records.telemetry import Telemetry
from pytest_jetson.records.units import MIB, format_bytes, format_percent

_SWAP_NOISE_BYTES = 64 * MIB
_LEAST_SHRINK_MIB = 256
_MAKE_ROOM = "use a smaller n_ctx or a q8_0 cache, or stop what else is running"
_MEMINFO = Need(
    "readings of MemAvailable from /proc/meminfo",
    lambda m: m.telemetry and m.telemetry.lowest_available_bytes is not None,
    due=lambda m: m.telemetry and m.telemetry.samples,
    remedy="in a container, make /proc readable",
)
_HEADROOM = Need("samples of the headroom", lambda m: m.gated and "headroom_mib" in m.samples)
_BUFFERS = Need(
    "sizes of the weights, the KV cache and the compute buffers in the engine's log",
    lambda m: m.load and m.load.buffers_bytes and m.load.kv_bytes,
    due=lambda m: m.load and m.gated,
    remedy="this build may word its log in a new way: upgrade pytest-jetson",
)


@gate("headroom-low", _MEMINFO)
def pressure(evidence: Evidence) -> Iterator[Finding]:
    assert evidence.new.telemetry
    headroom = evidence.new.samples.get("headroom_mib")
    return pressure_findings(evidence.new.telemetry, min(headroom) * MIB if headroom else None, evidence.limits)


def pressure_findings(telemetry: Telemetry, headroom_bytes: float | None, limits: Limits) -> Iterator[Finding]:
    if headroom_bytes is not None and headroom_bytes < limits.min_headroom:
        message = (
            f"{format_bytes(headroom_bytes)} was available at the lowest point; "
            f"min_headroom is {format_bytes(limits.min_headroom)}"
        )
        yield Finding("headroom-low", message, _MAKE_ROOM)
    # Idle boards keep hundreds of MiB in swap, so the level says nothing.
    moved = {"swap grew by": telemetry.swap_growth_bytes, "read back from swap:": telemetry.swapped_in_bytes}
    if evidence := [
        f"{what} {format_bytes(size)}" for what, size in moved.items() if size and size >= _SWAP_NOISE_BYTES
    ]:
        yield Finding("swapping", "; ".join(evidence), _MAKE_ROOM)


@gate("card-swap", ALWAYS)
def swap_device(evidence: Evidence) -> Iterator[Finding]:
    return card_swap_findings(evidence.new.board.card_swap)


def card_swap_findings(card_swap: tuple[str, ...]) -> Iterator[Finding]:
    if card_swap:
        message = f"swap on {', '.join(card_swap)} lies on an SD card or eMMC, where it is slow and wears the card"
        yield Finding("card-swap", message, "use zram or an NVMe drive for swap")


def _total_bytes(load: Load | None, keys: Iterable[str]) -> int:
    return sum(getattr(load, key) for key in keys)


@comparing_gate("memory-grew", _BUFFERS)
def buffers(old: Measurement, evidence: Evidence) -> Iterator[Finding]:
    new, tolerance = evidence.new, evidence.limits.memory_tolerance
    parts = {"weights": "weights_bytes", "KV cache": "kv_bytes", "compute": "compute_bytes"}
    # llama-bench sizes its context to the workload, so beside another tool only the weights are comparable.
    if old.engine != new.engine and "llama-bench" in (old.engine, new.engine):
        parts = {"weights": "weights_bytes"}
    before, after = (_total_bytes(side.load, parts.values()) for side in (old, new))
    if after > before * (1 + tolerance):
        sizes = {
            part: [format_bytes(getattr(load, key)) for load in (old.load, new.load)] for part, key in parts.items()
        }
        message = (
            f"the engine's buffers take {format_bytes(after)} against {format_bytes(before)} "
            f"({after / before - 1:+.1%}; tolerance {format_percent(tolerance)})"
        )
        grown = [f"{part} {a} -> {b}" for part, (a, b) in sizes.items() if a != b]
        yield Finding("memory-grew", ", ".join([message, *grown]), evidence.reference.wording.if_intended)


@comparing_gate("headroom-shrank", _HEADROOM)
def headroom(old: Measurement, evidence: Evidence) -> Iterator[Finding]:
    tolerance = evidence.limits.memory_tolerance
    usual_mib, best_mib = median(old.samples["headroom_mib"]), max(evidence.new.samples["headroom_mib"])
    if usual_mib - best_mib >= max(_LEAST_SHRINK_MIB, tolerance * usual_mib):
        message = (
            f"no round had more than {format_bytes(best_mib * MIB)} to spare, "
            f"against {format_bytes(usual_mib * MIB)} before (tolerance {format_percent(tolerance)})"
        )
        yield Finding("headroom-shrank", message, evidence.reference.wording.if_intended)
