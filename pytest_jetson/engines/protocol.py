"""What every engine offers. An engine works in steps, so that two can take turns, and returns raw evidence."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from pytest_jetson.records.evidence import Load, Prediction, Request, Timing
from pytest_jetson.records.settings import ALL_LAYERS, Settings, Workload

# Stored fingerprints depend on these.
FINGERPRINT_POSITIONS = 8
FINGERPRINT_TOP = 12
_FINGERPRINT_LENGTH = 56

# llama.cpp's long-standing defaults, which request() passes to every engine.
SAMPLING = {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature": 0.8, "seed": 1}


@dataclass(frozen=True)
class Supervision:
    stall_timeout_s: float
    tick: Callable[[], None] = lambda: None  # Called often while we wait. It ends the engine by raising.


@dataclass(frozen=True)
class Job:
    path: Path
    n_vocab: int
    settings: Settings
    n_threads: int
    workload: Workload
    in_turns: bool = False  # with another engine, so that only the ratio of their speeds counts

    @property
    def n_gpu_layers(self) -> int:
        """A count that every build reads alike: older ones do not take -1 for all."""
        return 999 if self.settings.n_gpu_layers == ALL_LAYERS else self.settings.n_gpu_layers

    def tokens(self, count: int) -> list[int]:
        """The same ids on every run. Only `random()` is promised not to change between Pythons."""
        draw = random.Random(0).random
        return [int(draw() * self.n_vocab) for _ in range(count)]

    def fingerprint_tokens(self) -> list[int]:
        """A repeating phrase of common tokens, which a trained model continues with some confidence."""
        phrase = [(300 + token % 1500) % self.n_vocab for token in self.tokens(19)]
        return (phrase * 3)[: min(_FINGERPRINT_LENGTH, self.settings.n_ctx - 2)]

    def long_fingerprint_tokens(self) -> list[int]:
        """The same at the end of the workload's largest micro-batch, or none if that is no longer."""
        settings, phrase = self.settings, self.fingerprint_tokens()
        batch = min(self.workload.n_prompt, settings.n_ubatch, settings.n_batch)
        padding = min(batch + FINGERPRINT_POSITIONS - 1, settings.n_ctx - 2) - len(phrase)
        return [*self.tokens(padding), *phrase] if padding > 0 else []


class Session(Protocol):
    """One process with a loaded model. A step that fails raises `Refused`."""

    load: Load
    environment: dict[str, str]  # the build's identity and the settings in effect

    def warm_up(self, n_prompt: int) -> None: ...
    def prefill(self) -> Timing: ...
    def decode(self) -> Timing: ...
    def request(self) -> Request: ...
    def fingerprint(self, tokens: list[int]) -> tuple[Prediction, ...]: ...
    def close(self) -> None: ...


@runtime_checkable
class TurnSession(Session, Protocol):
    def prefill_turn(self) -> Timing | None:
        """Work on a prefill for a moment and wait. None until it is finished."""

    def decode_turn(self, first: int, count: int) -> Timing:
        """Decode part of the workload and wait. The turn that starts at 0 clears the cache."""


class Engine(Protocol):
    kind: str
    takes_turns: bool  # Its sessions are TurnSessions.
    interactive: bool  # It can repeat a phase on demand, and shows its predictions.

    def identify(self) -> dict[str, str]:
        """The build, as far as it can be known without a model."""

    def check(self, job: Job) -> None:
        """Raise JetsonError for work that this engine cannot do."""

    def dry_run(self, job: Job, supervision: Supervision) -> Load | None:
        """Buffer sizes without allocating them, where the build can say."""

    def start(self, job: Job, supervision: Supervision) -> Session: ...


def settings_in_effect(job: Job, load: Load, **reported: object) -> dict[str, str]:
    """What was passed to the engine, corrected by what it reported back."""
    values = {**vars(job.settings), "n_threads": job.n_threads, "use_mmap": load.mapped_bytes > 0, **reported}
    return {name: str(value) for name, value in values.items() if name != "n_gpu_layers"}
