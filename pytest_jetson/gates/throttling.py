"""Whether the board held its clocks and its mode. Idle clocks, fans and brief over-current are not throttling."""

from collections.abc import Iterator

from pytest_jetson.gates.gate import Evidence, Need, comparing_gate, gate
from pytest_jetson.records.board import CLOCK_SLACK, NEAR_TRIP_C, BoardState
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.results import Measurement
from pytest_jetson.records.telemetry import Telemetry
from pytest_jetson.records.units import format_mhz

_FEW_EVENTS = 10
_FEW_EVENTS_PER_S = 1.0
_COOL_IT = "check the fan, the heat sink and the airflow, or use a lower power mode"
_TELEMETRY = Need("samples of the board", lambda m: m.telemetry, optional=True)
_TEMPERATURES = Need(
    "temperatures from /sys/class/thermal or tegrastats",
    lambda m: m.telemetry and m.telemetry.peak_temp_c is not None,
    due=lambda m: m.board.is_jetson and m.telemetry and m.telemetry.samples,
    remedy="in a container, make /sys readable",
)


@gate("throttled", _TEMPERATURES)
def heat(evidence: Evidence) -> Iterator[Finding]:
    assert evidence.new.telemetry
    return _heat_findings(evidence.new.telemetry, evidence.new.board.trip_c, evidence.new.board)


@gate("throttled", _TELEMETRY)
def clocks(evidence: Evidence) -> Iterator[Finding]:
    assert evidence.new.telemetry
    return _clock_findings(evidence.new.telemetry, evidence.new.board)


@comparing_gate("throttled", _TELEMETRY)
def clock_of_the_baseline(old: Measurement, evidence: Evidence) -> Iterator[Finding]:
    """A faster build lets the governor settle lower. So a lower clock counts only if something may have got worse."""
    board, telemetry = evidence.new.board, evidence.new.telemetry
    assert old.telemetry and telemetry
    before_hz, held_hz = old.telemetry.held_gpu_hz, telemetry.held_gpu_hz
    if not before_hz or not held_hz or telemetry.mode_changes or _cuts(telemetry, board):
        return
    before_hz = min(before_hz, board.caps_hz.get("GPU", before_hz))
    if held_hz < before_hz * (1 - CLOCK_SLACK) and any(
        c.verdict in ("worse", "undecided") for c in evidence.comparisons
    ):
        message = (
            f"the GPU ran at {format_mhz(held_hz)} under sustained load, where the baseline held "
            f"{format_mhz(before_hz)}{_peak(telemetry)}"
        )
        remedies = "on a cool board that is the governor's choice, which --jetson-clocks rules out", _COOL_IT
        yield Finding(
            "throttled", message, "\n".join(filter(None, (*remedies, evidence.reference.wording.if_intended)))
        )


def throttling_findings(telemetry: Telemetry, trip_c: float | None, board: BoardState | None = None) -> list[Finding]:
    """All that needs no baseline. A log has no `board`."""
    return [*_heat_findings(telemetry, trip_c, board), *_clock_findings(telemetry, board)]


def _heat_findings(telemetry: Telemetry, trip_c: float | None, board: BoardState | None) -> Iterator[Finding]:
    if trip_c is None or (peak_c := telemetry.peak_temp_c) is None or _cuts(telemetry, board):
        return
    if peak_c >= trip_c:
        yield Finding("throttled", f"the board reached its trip point of {trip_c:g} C{_peak(telemetry)}", _COOL_IT)
    elif peak_c >= trip_c - NEAR_TRIP_C:
        yield Finding("near-trip", f"the board reached {peak_c:.1f} C, and cuts clocks at {trip_c:g} C", _COOL_IT)


def _clock_findings(telemetry: Telemetry, board: BoardState | None) -> Iterator[Finding]:
    if cuts := _cuts(telemetry, board):
        yield Finding("throttled", "; ".join(cuts) + _peak(telemetry), _COOL_IT)
    events = telemetry.over_current_events or 0
    if events >= _FEW_EVENTS and events >= _FEW_EVENTS_PER_S * telemetry.duration_s > 0:
        message = (
            f"{events} over-current events, {events / telemetry.duration_s:.1f} a second, each a brief cut in clocks"
        )
        yield Finding("over-current", message, "if speed suffers, check the power supply or use a capped mode")
    if telemetry.mode_changes:
        remedy = "something else ran nvpmodel or jetson_clocks, or restarted nvpmodel.service"
        yield Finding("mode-changed", f"while measuring, {'; '.join(telemetry.mode_changes)}", remedy)


def _cuts(telemetry: Telemetry, board: BoardState | None) -> list[str]:
    cuts = [f"{device} cut clocks{f' during {phase}' if phase else ''}" for device, phase in telemetry.cooling.items()]
    cuts += [f"the {clock} cap fell to {format_mhz(hz)}" for clock, hz in telemetry.lowered_caps_hz.items()]
    if telemetry.mode_changes:
        return cuts
    # A governor may choose a clock below the cap, so only a locked board is held to it.
    held_hz, locked_hz = telemetry.held_gpu_hz, board.caps_hz.get("GPU") if board and board.locked else None
    if held_hz and locked_hz and held_hz < locked_hz * (1 - CLOCK_SLACK):
        cuts.append(
            f"the GPU ran at {format_mhz(held_hz)} under sustained load, where it is locked at {format_mhz(locked_hz)}"
        )
    elif fall := telemetry.gpu_fall_hz:
        cuts.append(f"the GPU fell from {format_mhz(fall[0])} to {format_mhz(fall[1])} under sustained load")
    return cuts


def _peak(telemetry: Telemetry) -> str:
    return f" (peak {telemetry.peak_temp_c:.1f} C)" if telemetry.peak_temp_c else ""
