"""The geometry of the HTML report's line charts. The template draws them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from pytest_jetson.records.results import Measurement, Result
from pytest_jetson.records.telemetry import Timeline

LEFT, RIGHT, TOP, BOTTOM = 44, 332, 8, 118
_MOST_POINTS = 160
_VERSIONS = ("L4T", "kernel", "llama.cpp", "bindings")
Values = Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[tuple[str, str]]  # label, SVG points
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[float, str]]
    bands: list[tuple[float, float, str]] = field(default_factory=list)  # x, width, phase
    marks: list[tuple[float, str]] = field(default_factory=list)


def _ticks(top: float) -> list[float]:
    """From zero, so that a flat line looks flat."""
    size = 10 ** math.floor(math.log10(top / 4)) if top > 0 else 1
    step = next(size * factor for factor in (1, 2, 2.5, 5, 10) if size * factor * 4 >= top)
    return [step * index for index in range(max(math.ceil(top / step), 1) + 1)]


def _x(value: float, last: float) -> float:
    return round(LEFT + (RIGHT - LEFT) * value / (last or 1), 1)


def _chart(title: str, xs: Sequence[float], lines: dict[str, Values], x_labels: tuple[str, str]) -> Chart | None:
    values = [value for line in lines.values() for value in line if value is not None]
    if len(xs) < 2 or not values:
        return None
    ticks = _ticks(max(values))

    def y(value: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * value / ticks[-1])

    def points(line: Values) -> str:
        return " ".join(f"{_x(x, xs[-1]):.0f},{y(v)}" for x, v in zip(xs, line, strict=False) if v is not None)

    drawn = [(label, points(line)) for label, line in lines.items() if line]
    return Chart(title, drawn, [(y(tick), f"{tick:g}") for tick in ticks], [(LEFT, x_labels[0]), (RIGHT, x_labels[1])])


def traces(measurement: Measurement) -> list[Chart]:
    timeline = measurement.telemetry.timeline if measurement.telemetry else None
    charts = list(_sensor_charts(timeline)) if timeline and timeline.time_s else []
    if token_ms := [ms for round_ms in measurement.token_ms for ms in round_ms]:
        stride = -(-len(token_ms) // _MOST_POINTS)
        # The slowest of each group is kept, so that a stall stays visible.
        slowest = [max(token_ms[at : at + stride]) for at in range(0, len(token_ms), stride)]
        labels = "1", f"token {len(token_ms)}, over {len(measurement.token_ms)} rounds"
        if chart := _chart("Time per decoded token, ms", range(len(slowest)), {"": slowest}, labels):
            chart.bands.append((LEFT, RIGHT - LEFT, "decode"))
            charts.append(chart)
    if "first_five_tok_s" in measurement.samples:
        speeds = measurement.samples.get("decode_tok_s", ())
        labels = "1", f"repetition {measurement.figures.get('repetitions', len(speeds)):.0f}"
        charts += filter(None, [_chart("Decode over the soak, tok/s", range(len(speeds)), {"": speeds}, labels)])
    return charts


def _sensor_charts(timeline: Timeline) -> Iterator[Chart]:
    times = timeline.time_s
    bands, start = [], 0.0
    for phase, group in groupby(zip(timeline.phase, times, strict=False), key=lambda pair: pair[0]):
        end = list(group)[-1][1]
        if phase in ("prefill", "decode", "request"):
            bands.append((_x(start, times[-1]), round(_x(end, times[-1]) - _x(start, times[-1]), 1), phase))
        start = end
    plots: dict[str, dict[str, Values]] = {
        "Clocks, MHz": {"GPU": timeline.gpu_mhz, "CPU": timeline.cpu_mhz, "EMC": timeline.emc_mhz},
        "Temperature, C": {"": timeline.temp_c},
        "Module power, W": {"": timeline.power_w},
    }
    for title, lines in plots.items():
        if chart := _chart(title, times, lines, ("0", f"{times[-1]:.0f} s")):
            chart.bands.extend(bands)
            yield chart


@dataclass(frozen=True)
class Trend:
    result: Result
    chart: Chart
    upgrades: list[str]


def trend(history: Sequence[Result]) -> Trend | None:
    """One measurement over several runs, oldest first."""
    metric = next((m for m in ("decode_tok_s", "prefill_tok_s") if m in history[-1].metrics), "")
    dated = [
        (r.measurement, r.metrics[metric]) for r in history if r.measurement and r.complete and metric in r.metrics
    ]
    if len(dated) < 2:
        return None
    days = dated[0][0].measured_at[:10], dated[-1][0].measured_at[:10]
    title = f"{metric.partition('_')[0].capitalize()}, tok/s, run by run"
    chart = _chart(title, range(len(dated)), {"": [value for _, value in dated]}, days)
    assert chart
    upgrades = []
    for index, ((old, _), (new, _)) in enumerate(pairwise(dated), 1):
        pairs = ((name, old.environment.get(name), new.environment.get(name)) for name in _VERSIONS)
        if changes := [
            f"{name} {before} → {after}" for name, before, after in pairs if before and after and before != after
        ]:
            upgrades.append(f"{new.measured_at[:10]}: {', '.join(changes)}")
            chart.marks.append((_x(index - 0.5, len(dated) - 1), str(len(upgrades))))
    return Trend(history[-1], chart, upgrades)
