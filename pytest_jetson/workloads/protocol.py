"""What a workload is given to run with, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from pytest_jetson.engines.protocol import Session, Target
from pytest_jetson.records.evidence import Request, Timing
from pytest_jetson.records.prompts import Prompt
from pytest_jetson.records.workload import Workload


@dataclass(frozen=True)
class Reading:
    """What a workload measured in one round."""

    samples: Mapping[str, float] = field(default_factory=dict)  # from the engine's clock or ours
    power: Mapping[str, float] = field(default_factory=dict)  # from the board's rails
    series: Mapping[str, Sequence[float]] = field(default_factory=dict)  # many values from one process
    figures: Mapping[str, float] = field(default_factory=dict)
    finite: bool = True  # False if the logits held NaN or infinity
    token_s: tuple[float, ...] = ()
    requests: tuple[Request, ...] = ()


class Meter(Protocol):
    """The board, and the user who waits, during one round."""

    @property
    def has_power(self) -> bool: ...

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Label the board's samples, and explain an engine that fails meanwhile."""

    def watts(self, phase: str, start_s: float, end_s: float) -> dict[str, float]:
        """`decode_w` for the module and `decode_w_RAIL` for each rail, or nothing if the span was too short."""

    def is_brief(self, start_s: float, end_s: float) -> bool:
        """Whether a span should be longer for `watts` to give a figure."""

    def say(self, doing: str) -> None: ...


class Turns(Protocol):
    """Two live engines that take turns at a phase. Each answer has the old side's first."""

    def prefill(self) -> tuple[list[Timing], list[Timing]]: ...
    def decode(self, n_gen: int) -> tuple[list[Timing], list[Timing]]: ...
    def requests(self, count: int) -> tuple[list[Request], list[Request]]: ...
    def chats(self, prompts: Sequence[Prompt]) -> tuple[list[Request], list[Request]]: ...


class Runnable(Workload, ABC):
    @abstractmethod
    def check(self, target: Target) -> None:
        """Raise JetsonError if the target lacks a protocol that `run` uses."""

    @abstractmethod
    def run(self, session: Session, meter: Meter) -> Reading: ...

    def pooled_figures(self, readings: Sequence[Reading]) -> dict[str, float]:
        """Figures of all rounds together, which are shown and not gated."""
        return {}


@runtime_checkable
class RunsInTurns(Protocol):
    """A workload whose speed two engines can measure side by side."""

    def run_untimed(self, session: Session, meter: Meter) -> Reading:
        """As much of `run` as it takes to show an engine's memory and power, alone on the board."""

    def run_in_turns(self, turns: Turns, wanted: Collection[str]) -> tuple[Reading, Reading]:
        """The old side's reading and the new one's. Phases that give none of the `wanted` metrics are left out."""


def energy_of(phase: str, tok_s: float, spans: Sequence[Timing | Request], meter: Meter) -> dict[str, float]:
    """A phase's watts, and the energy a token that follows from them."""
    power = meter.watts(phase, spans[0].start_s, spans[-1].end_s)
    if watts := power.get(f"{phase}_w"):
        power[f"{phase}_mj_per_token"] = 1000 * watts / tok_s
    return power
