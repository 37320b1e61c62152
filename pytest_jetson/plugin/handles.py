"""What the fixtures hand to a test."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from pytest_jetson.engines.prompts import read_prompts
from pytest_jetson.errors import JetsonError, naming
from pytest_jetson.gates.reference import Absent, Reference
from pytest_jetson.measure.ab.runner import measure_pairs
from pytest_jetson.measure.monitor import monitor
from pytest_jetson.measure.process import ProcessRunner
from pytest_jetson.measure.sampler import Sampler
from pytest_jetson.measure.solo import measure_solo
from pytest_jetson.measure.target import PreparedTarget, model_spec, prepare
from pytest_jetson.models.companions import open_draft
from pytest_jetson.models.sources import ModelFile
from pytest_jetson.plugin.inputs import ENGINE, OLD_ENGINE
from pytest_jetson.plugin.item import ItemState
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.results import Observation, Result
from pytest_jetson.records.settings import Settings
from pytest_jetson.records.units import parse_seconds
from pytest_jetson.workloads.chat import Chat
from pytest_jetson.workloads.phases import Phases
from pytest_jetson.workloads.protocol import Runnable
from pytest_jetson.workloads.requests import Requests
from pytest_jetson.workloads.soak import SOAK_ENDS, Soak


@dataclass(frozen=True)
class Jetson:
    module: str
    mode: str
    bandwidth_gb_s: float | None
    is_jetson: bool


class Model:
    """A model that has passed the preflight. Each round loads it in a fresh process."""

    def __init__(self, state: ItemState, prepared: PreparedTarget, old: PreparedTarget | None) -> None:
        self._state, self._prepared, self._old = state, prepared, old

    def measure(self, n_prompt: int = 512, n_gen: int = 128, n_depth: int = 0, name: str | None = None) -> Result:
        """Prefill and decode, timed apart as llama-bench does. 0 leaves a phase out."""
        with self._state.noting_errors():
            return self._run(Phases(n_prompt, n_gen, n_depth), name)

    def request(
        self, n_prompt: int, n_gen: int, n_requests: int = 20, name: str | None = None, *, concurrency: int = 1
    ) -> Result:
        """What a user waits for, sampling included, with so many requests in flight."""
        with self._state.noting_errors():
            return self._run(Requests(n_prompt, n_gen, n_requests, concurrency), name)

    def chat(
        self,
        prompts: Sequence[Any],
        n_gen: int = 128,
        *,
        concurrency: int = 1,
        prompt_cache: bool = False,
        name: str | None = None,
    ) -> Result:
        """Your prompts, through the chat template. Each is a string or a list of OpenAI-style messages."""
        with self._state.noting_errors():
            read = read_prompts(prompts, self._state.resources.base)
            return self._run(Chat.of(read, n_gen, concurrency, prompt_cache), name)

    def soak(
        self, duration: str | float | None = None, repetitions: int = 30, n_gen: int = 128, name: str | None = None
    ) -> Result:
        """Sustained decode, for a duration such as "10min" or for a number of repetitions."""
        with self._state.noting_errors():
            workload = Soak(n_gen, repetitions)
            if duration is not None:
                with naming("duration"):
                    workload = Soak(n_gen, 2 * SOAK_ENDS, parse_seconds(duration))
            return self._run(workload, name)

    def _run(self, workload: Runnable, name: str | None) -> Result:
        state, old = self._state, self._old if workload.gated else None
        if old:
            with naming("--jetson-against"):
                old.check(workload)
        self._prepared.check(workload)
        name = workload.default_name if name is None else name
        state.begin(name)
        if self._prepared.model:
            state.resources.make_room_for(self._prepared.model)
        return state.deliver(*self._observe(workload, name, old))

    def _observe(self, workload: Runnable, name: str, old: PreparedTarget | None) -> tuple[Observation, Reference]:
        state = self._state
        sampler = Sampler(state.context.board)
        runner = ProcessRunner(state.context, sampler, self._prepared, workload, name)
        if old:
            return measure_pairs(ProcessRunner(state.context, sampler, old, workload, name), runner)
        reference = state.reference(runner.blank)
        return measure_solo(runner, reference), reference

    def __repr__(self) -> str:
        return f"<Model {self._prepared.model.name if self._prepared.model else self._prepared.target.kind}>"


def load_model(state: ItemState, source: str | os.PathLike[str], keywords: Mapping[str, Any]) -> Model:
    context, config, resources, chosen = state.context, state.config, state.resources, keywords.get("engine")
    with state.noting_errors():
        given = {name: value for name, value in keywords.items() if name not in ("engine", "mmproj")}
        settings = Settings.from_keywords(given, context.board.can_offload)
        state.inputs |= {f"model {source}", ENGINE if chosen is None else f"{ENGINE} {chosen}", OLD_ENGINE}
        engine = config.engine if chosen is None else resources.engine(chosen)
        model, no_projector = _with_companions(state, resources.model(source), settings, keywords.get("mmproj"))
        spec = model_spec(model, settings, resources.base, (name for name in given if given[name] is not None))
        prepared = prepare(context, model, spec, engine)
        if no_projector:
            state.end_unmeasured(no_projector, prepared)
        elif prepared.fit and not prepared.fit.worth_trying:
            state.refuse(prepared.fit.refusal(), prepared)
        with naming("--jetson-against"):
            return Model(state, prepared, prepare(context, model, spec, config.against) if config.against else None)


def _with_companions(
    state: ItemState, model: ModelFile, settings: Settings, mmproj: object
) -> tuple[ModelFile, Finding | None]:
    """The finding is for a projector that cannot be loaded."""
    if draft := open_draft(settings, state.resources.model):
        state.inputs.add(f"model {settings.flags.draft_model}")
        model = replace(model, draft=draft)
    if mmproj is None:
        return model, None
    state.inputs.add(f"projector {mmproj}")
    try:
        return replace(model, projector=state.resources.projector(mmproj)), None
    except JetsonError as error:
        remedy = "give the file that was published with the model. Its name usually starts with mmproj"
        return model, Finding("load-failed", str(error), remedy)


class Monitoring:
    """`with jetson_monitor:` or `with jetson_monitor("name") as watched:`. The result is there once the block ends."""

    def __init__(self, state: ItemState, name: str = "monitor") -> None:
        self._state, self._name = state, name
        self._stack = ExitStack()
        self._result: Result | None = None

    def __call__(self, name: str | None = None) -> "Monitoring":
        return self if name is None else Monitoring(self._state, name)

    def __enter__(self) -> "Monitoring":
        self._state.begin(self._name)
        self._stack.enter_context(monitor(self._state.context, self._name, self._keep))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def metrics(self) -> dict[str, float]:
        return self._ended().metrics

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self._ended().findings

    def _keep(self, observation: Observation) -> None:
        self._result = self._state.deliver(observation, Absent())

    def _ended(self) -> Result:
        if self._result is None:
            raise JetsonError("jetson_monitor has its result only after the `with` block")
        return self._result
