"""Watches the board while the caller's own code runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pytest_jetson.board.accumulator import TelemetryAccumulator
from pytest_jetson.measure.context import MeasureContext
from pytest_jetson.measure.energy import phase_watts
from pytest_jetson.measure.rounds import Round, summarise
from pytest_jetson.measure.sampler import Sampler
from pytest_jetson.records.results import Observation
from pytest_jetson.records.units import MIB
from pytest_jetson.workloads.protocol import Reading


@contextmanager
def monitor(context: MeasureContext, name: str, deliver: Callable[[Observation], None]) -> Iterator[None]:
    """The observation is delivered however that code ends."""
    blank, telemetry = context.blank(name, "none"), TelemetryAccumulator(context.state)
    with Sampler(context.board) as sampler:
        start_s = time.monotonic()
        try:
            with sampler.recording(telemetry), sampler.phase("monitor"):
                yield
        finally:
            lowest = sampler.lowest_available_bytes
            watts = phase_watts("monitor", sampler.power.copy(), start_s, time.monotonic())
            watched = Round(Reading(figures=watts), headroom_mib=None if lowest is None else lowest / MIB)
            deliver(Observation(summarise(blank, [watched], telemetry.summary())))
