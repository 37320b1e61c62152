"""`measure()`: prefill and decode, timed apart as llama-bench does."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pytest_jetson.engines.protocol import Session, Target, TimesPhases
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.evidence import Timing
from pytest_jetson.records.settings import require_count
from pytest_jetson.workloads.protocol import Meter, Reading, Runnable, Turns, energy_of


@dataclass(frozen=True)
class Phases(Runnable):
    method = "measure"
    n_prompt: int
    n_gen: int
    n_depth: int = 0

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            require_count(name, count, 0)
        if not self.phase_tokens:
            raise JetsonError("n_prompt and n_gen are both 0, which leaves nothing to measure")

    @property
    def phase_tokens(self) -> dict[str, int]:
        return {phase: count for phase, count in (("prefill", self.n_prompt), ("decode", self.n_gen)) if count}

    @property
    def default_name(self) -> str:
        return self.counts_text

    def check(self, target: Target) -> None:
        if not issubclass(target.session_type, TimesPhases):
            raise JetsonError(f"{target.kind} cannot time prefill and decode apart. Use request()")

    def run(self, session: Session, meter: Meter) -> Reading:
        return self._run(session, meter, self.phase_tokens)

    def run_untimed(self, session: Session, meter: Meter) -> Reading:
        # Decode adds nothing to the memory that the warm-up took, so it runs only for its energy.
        return self._run(session, meter, [p for p in self.phase_tokens if p == "prefill" or meter.has_power])

    def run_in_turns(self, turns: Turns, wanted: Collection[str]) -> tuple[Reading, Reading]:
        steps: dict[str, Callable[[], Sequence[list[Timing]]]] = {
            "prefill": turns.prefill,
            "decode": partial(turns.decode, self.n_gen),
        }
        both = {phase: steps[phase]() for phase in self.phase_tokens if f"{phase}_tok_s" in wanted}
        old, new = (self._reading({phase: sides[side] for phase, sides in both.items()}) for side in (0, 1))
        return old, new

    def _run(self, session: Session, meter: Meter, phases: Iterable[str]) -> Reading:
        assert isinstance(session, TimesPhases)
        steps = {"prefill": session.prefill, "decode": session.decode}
        timings: dict[str, list[Timing]] = {}
        power: dict[str, float] = {}
        for phase in phases:
            with meter.phase(phase):
                spans = timings[phase] = [steps[phase]()]
                # Repeats make one steady stretch for the power sensor, unless the cache is refilled between them.
                while not self.n_depth and meter.is_brief(spans[0].start_s, spans[-1].end_s):
                    spans.append(steps[phase]())
            power |= energy_of(phase, _tok_s(spans), spans, meter)
        return replace(self._reading(timings), power=power)

    def _reading(self, timings: Mapping[str, Sequence[Timing]]) -> Reading:
        every = [timing for spans in timings.values() for timing in spans]
        return Reading(
            samples={f"{phase}_tok_s": _tok_s(spans) for phase, spans in timings.items()},
            finite=all(timing.finite for timing in every),
            token_s=tuple(seconds for timing in every for seconds in timing.token_s)[: self.n_gen],
        )


def _tok_s(timings: Sequence[Timing]) -> float:
    return sum(timing.n_tokens for timing in timings) / sum(timing.seconds for timing in timings)
