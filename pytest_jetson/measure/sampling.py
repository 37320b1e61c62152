"""The ways to measure on one engine: rounds until the verdict is in, a soak, and a watch over any code."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytest_jetson.board.accumulator import TelemetryAccumulator
from pytest_jetson.gates.verdict import judge
from pytest_jetson.measure.energy import SETTLE_S, phase_watts
from pytest_jetson.measure.lease import wait_until_cool
from pytest_jetson.measure.rounds import Rounds
from pytest_jetson.measure.sampler import Sampler
from pytest_jetson.measure.subject import Bench
from pytest_jetson.records.findings import Finding, Refused
from pytest_jetson.records.results import Measurement, Result
from pytest_jetson.records.telemetry import Thinned
from pytest_jetson.records.units import MIB, format_figure

SOAK_ENDS = 5


def attempt(rounds: Rounds, work: Callable[[Sampler], None]) -> Finding | None:
    """Do the work on a cool, watched board. Gives the finding that ended it early, if one did."""
    bench = rounds.bench
    watch = Sampler(bench.board)
    try:
        rounds.note(wait_until_cool(watch.sensors, bench.state.trip_c, bench.limits, bench.progress))
        with watch:
            work(watch)
    except Refused as refusal:
        return refusal.finding
    return None


def conclude(
    rounds: Rounds, old: Measurement | None, found: Iterable[Finding], ending: Finding | None, live: bool = False
) -> Result:
    new = rounds.measurement()
    found = [*filter(None, [ending]), *found, *rounds.noted]
    result = judge(new, old, rounds.bench.limits, found=found, live=live, comparisons=() if ending else None)
    remarks = rounds.bench.board.warnings()
    if not ending and new.finite and not new.fingerprint:
        remarks.append(f"output not checked: {new.engine} does not show this model's predictions")
    elif not ending and old and not old.fingerprint:
        remarks.append("output checked for NaN only: there is no fingerprint to compare with")
    elif not ending and old and new.long_fingerprint and not old.long_fingerprint:
        remarks.append("output checked on a short prompt only: --jetson-update adds a long one to the baseline")
    if not ending and new.telemetry and new.telemetry.has_power and new.workload and new.workload.method == "measure":
        short = [p for p in ("prefill", "decode") if f"{p}_tok_s" in new.samples and f"{p}_w" not in new.samples]
        remarks += [f"no energy figure for {phase}: it was too short for the power sensor" for phase in short]
    return replace(result, remarks=tuple(remarks), complete=ending is None)


def measure(rounds: Rounds, baseline: Measurement | None, found: list[Finding], least: int, most: int) -> Result:
    limits = rounds.bench.limits

    def undecided() -> bool:
        comparisons = judge(rounds.measurement(), baseline, limits, final=False).comparisons
        return any(comparison.verdict == "undecided" for comparison in comparisons)

    def work(watch: Sampler) -> None:
        while rounds.count < least or (rounds.count < most and undecided()):
            planned = least if rounds.count < least else f"at most {most}"
            speeds = rounds.samples.get("decode_tok_s")
            so_far = f", decode {format_figure(speeds[-1])} tok/s" if speeds else ""
            rounds.say(f"round {rounds.count + 1} of {planned}{so_far}")
            rounds.run(watch)

    return conclude(rounds, baseline, found, attempt(rounds, work))


class _SoakLog:
    """A soak's repetitions, in constant space."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[float] = []
        self.last: deque[float] = deque(maxlen=SOAK_ENDS)
        self.thinned: Thinned[float] = Thinned(256)
        self._seconds_a_token = self._steps = 0.0
        self._watts: defaultdict[str, float] = defaultdict(float)
        self._stretches = 0

    def add(self, tok_s: float) -> None:
        if self.last:
            self._steps += abs(math.log(tok_s / self.last[-1]))
        if self.count < SOAK_ENDS:
            self.first.append(tok_s)
        self.count += 1
        self.last.append(tok_s)
        self.thinned.add(tok_s)
        self._seconds_a_token += 1 / tok_s

    def add_watts(self, watts: dict[str, float]) -> None:
        self._stretches += 1
        for name, value in watts.items():
            self._watts[name] += value

    def figures(self) -> dict[str, float]:
        return {
            "decode_tok_s": self.count / self._seconds_a_token,
            "repetitions": self.count,
            # From the mean step between neighbours, which a slow trend or a single drop hardly moves.
            "soak_noise": self._steps / (self.count - 1) * math.sqrt(math.pi) / 2,
            **{name: total / self._stretches for name, total in self._watts.items()},
        }


def soak(rounds: Rounds, found: list[Finding]) -> Result:
    workload, log = rounds.workload, _SoakLog()

    def work(watch: Sampler) -> None:
        with rounds.solo(watch) as session, watch.phase("decode"):
            deadline = time.monotonic() + (workload.duration_s or 0)
            stretch_s = None
            while log.count < workload.repetitions or time.monotonic() < deadline:
                timing = session.decode()
                rounds.check_output(timing)
                log.add(timing.tok_s)
                rounds.say(f"soak repetition {log.count}, {format_figure(timing.tok_s)} tok/s")
                stretch_s = stretch_s or timing.start_s
                if watts := phase_watts("decode", watch.power.copy(), stretch_s, timing.end_s):
                    log.add_watts(watts)
                    stretch_s = timing.end_s - SETTLE_S  # The sensor has settled, and stays so.
        rounds.samples |= {
            "decode_tok_s": log.thinned.items,
            "first_five_tok_s": log.first,
            "last_five_tok_s": [*log.last],
        }
        rounds.figures |= log.figures()

    return conclude(rounds, None, found, attempt(rounds, work))


@contextmanager
def monitor(bench: Bench, name: str, found: list[Finding], deliver: Callable[[Result], None]) -> Iterator[None]:
    """Watch the caller's own code. The result is delivered however that code ends."""
    blank, tally = bench.blank(name, "none"), TelemetryAccumulator(bench.state)
    with Sampler(bench.board) as watch:
        start_s = time.monotonic()
        try:
            with watch.recording(tally), watch.phase("monitor"):
                yield
        finally:
            lowest = watch.lowest_available_bytes
            watched = replace(
                blank,
                samples={} if lowest is None else {"headroom_mib": (lowest / MIB,)},
                figures=phase_watts("monitor", watch.power.copy(), start_s, time.monotonic()),
                telemetry=tally.summary(),
            )
            deliver(judge(watched, None, bench.limits, found=found))
