"""Whether the board held its clocks and its mode. Idle clocks, fans and brief over-current are not throttling."""

from collections.abc import Iterator

from pytest_jetson.records.board import CLOCK_SLACK, NEAR_TRIP_C, BoardState
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.telemetry import Telemetry
from pytest_jetson.records.units import format_mhz

_FEW_EVENTS = 10
_FEW_EVENTS_PER_S = 1.0
_COOL_IT = "check the fan, the heat sink and the airflow, or use a lower power mode"


def throttling_findings(
    telemetry: Telemetry, trip_c: float | None, board: BoardState | None = None, baseline_hz: int | None = None
) -> Iterator[Finding]:
    """A log has no `board`. `baseline_hz` is the GPU clock that the baseline held under load."""
    peak_c = telemetry.peak_temp_c
    margin_c = trip_c - peak_c if trip_c is not None and peak_c is not None else None
    evidence = [
        f"{device} cut clocks{f' during {phase}' if phase else ''}" for device, phase in telemetry.cooling.items()
    ]
    evidence += [f"the {clock} cap fell to {format_mhz(hz)}" for clock, hz in telemetry.lowered_caps_hz.items()]
    if not telemetry.mode_changes:
        evidence += _clock_evidence(telemetry, board, baseline_hz)
    if not evidence and margin_c is not None and margin_c <= 0:
        evidence.append(f"the board reached its trip point of {trip_c:g} C")
    if evidence:
        yield Finding("throttled", "; ".join(evidence) + (f" (peak {peak_c:.1f} C)" if peak_c else ""), _COOL_IT)
    elif margin_c is not None and margin_c <= NEAR_TRIP_C:
        yield Finding("near-trip", f"the board reached {peak_c:.1f} C, and cuts clocks at {trip_c:g} C", _COOL_IT)
    events = telemetry.over_current_events or 0
    if events >= _FEW_EVENTS and events >= _FEW_EVENTS_PER_S * telemetry.duration_s > 0:
        message = (
            f"{events} over-current events, {events / telemetry.duration_s:.1f} a second, each a brief cut in clocks"
        )
        yield Finding("over-current", message, "if speed suffers, check the power supply or use a capped mode")
    if telemetry.mode_changes:
        remedy = "something else ran nvpmodel or jetson_clocks, or restarted nvpmodel.service"
        yield Finding("mode-changed", f"while measuring, {'; '.join(telemetry.mode_changes)}", remedy)
    if board and board.is_jetson and telemetry.samples and peak_c is None:
        message = "no temperature can be read from /sys/class/thermal or tegrastats, so heat would go unseen"
        yield Finding("unmonitored", message, "in a container, make /sys readable")


def _clock_evidence(telemetry: Telemetry, board: BoardState | None, baseline_hz: int | None) -> list[str]:
    cap_hz = board.caps_hz.get("GPU") if board else None
    # A governor may choose a clock below the cap, so an unlocked board is held only to what it did before.
    expected_hz = cap_hz if board and board.locked else baseline_hz and min(baseline_hz, cap_hz or baseline_hz)
    held_hz = telemetry.held_gpu_hz
    if held_hz and expected_hz and held_hz < expected_hz * (1 - CLOCK_SLACK):
        held_by = "it is locked at" if board and board.locked else "the baseline held"
        return [f"the GPU ran at {format_mhz(held_hz)} under sustained load, where {held_by} {format_mhz(expected_hz)}"]
    if fall := telemetry.gpu_fall_hz:
        return [f"the GPU fell from {format_mhz(fall[0])} to {format_mhz(fall[1])} under sustained load"]
    return []
