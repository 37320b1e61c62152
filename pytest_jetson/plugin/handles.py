"""What the fixtures hand to a test."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from pytest_jetson.errors import JetsonError, naming
from pytest_jetson.measure.ab.runner import versus
from pytest_jetson.measure.rounds import Rounds
from pytest_jetson.measure.sampling import SOAK_ENDS, monitor, soak
from pytest_jetson.measure.subject import Subject, prepare
from pytest_jetson.plugin.item import ItemState
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.results import Result
from pytest_jetson.records.settings import Settings, Workload, require_count
from pytest_jetson.records.units import parse_seconds


@dataclass(frozen=True)
class Jetson:
    module: str
    mode: str
    bandwidth_gb_s: float | None
    is_jetson: bool


class Model:
    """A model that has passed the preflight. Each round loads it in a fresh process."""

    def __init__(self, case: ItemState, subject: Subject, old: Subject | None) -> None:
        self._case, self._subject, self._old = case, subject, old

    def measure(self, n_prompt: int = 512, n_gen: int = 128, n_depth: int = 0, name: str | None = None) -> Result:
        """Prefill and decode, timed apart as llama-bench does. 0 leaves a phase out."""
        for label, count in ("n_prompt", n_prompt), ("n_gen", n_gen), ("n_depth", n_depth):
            require_count(label, count, 0)
        if not n_prompt and not n_gen:
            raise JetsonError("n_prompt and n_gen are both 0, which leaves nothing to measure")
        return self._compared(Workload("measure", n_prompt, n_gen, n_depth), name)

    def request(self, n_prompt: int, n_gen: int, n_requests: int = 20, name: str | None = None) -> Result:
        """What a user waits for, sampling included."""
        require_count("n_prompt", n_prompt, 1)
        require_count("n_gen", n_gen, 2)  # Inter-token latency takes two.
        require_count("n_requests", n_requests, 1)
        return self._compared(Workload("request", n_prompt, n_gen, repetitions=n_requests), name)

    def soak(
        self, duration: str | float | None = None, repetitions: int = 30, n_gen: int = 128, name: str | None = None
    ) -> Result:
        """Sustained decode, for a duration such as "10min" or for a number of repetitions."""
        require_count("n_gen", n_gen, 1)
        require_count("repetitions", repetitions, 2 * SOAK_ENDS)
        workload = Workload("soak", n_gen=n_gen, repetitions=repetitions)
        if duration is not None:
            with naming("duration"):
                workload = replace(workload, repetitions=2 * SOAK_ENDS, duration_s=parse_seconds(duration))
        rounds, found = self._begin(workload, name)
        return self._case.deliver(soak(rounds, found))

    def _compared(self, workload: Workload, name: str | None) -> Result:
        if self._old:
            with naming("--jetson-against"):
                self._old.check(workload)
        rounds, found = self._begin(workload, name)
        if not self._old:
            return self._case.deliver(self._case.keeper.measure(rounds, found))
        return self._case.deliver(versus(Rounds(self._case.bench, self._old, workload, rounds.name), rounds, found))

    def _begin(self, workload: Workload, name: str | None) -> tuple[Rounds, list[Finding]]:
        self._subject.check(workload)
        name = workload.default_name if name is None else name
        found = self._case.begin(name)
        self._case.shelf.make_room_for(self._subject.model)
        return Rounds(self._case.bench, self._subject, workload, name), found

    def __repr__(self) -> str:
        return f"<Model {self._subject.model.name}>"


def load_model(case: ItemState, source: str | os.PathLike[str], keywords: Mapping[str, Any]) -> Model:
    settings = Settings.from_keywords(
        {k: v for k, v in keywords.items() if k != "engine"}, case.bench.board.can_offload
    )
    engine = case.choices.engine if keywords.get("engine") is None else case.shelf.engine(keywords["engine"])
    model = case.shelf.model(source)
    subject = prepare(case.bench, model, settings, engine)
    if subject.fit and not subject.fit.worth_trying:
        case.refuse(subject.fit.refusal(), subject)
    against = case.choices.against
    return Model(case, subject, prepare(case.bench, model, settings, against) if against else None)


class Monitoring:
    """`with jetson_monitor:` or `with jetson_monitor("name") as watched:`. The result is there once the block ends."""

    def __init__(self, case: ItemState, name: str = "monitor") -> None:
        self._case, self._name = case, name
        self._stack = ExitStack()
        self._result: Result | None = None

    def __call__(self, name: str | None = None) -> "Monitoring":
        return self if name is None else Monitoring(self._case, name)

    def __enter__(self) -> "Monitoring":
        self._stack.enter_context(monitor(self._case.bench, self._name, self._case.begin(self._name), self._keep))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def metrics(self) -> dict[str, float]:
        return self._ended().metrics

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self._ended().findings

    def _keep(self, result: Result) -> None:
        self._result = self._case.deliver(result)

    def _ended(self) -> Result:
        if self._result is None:
            raise JetsonError("jetson_monitor has its result only after the `with` block")
        return self._result
