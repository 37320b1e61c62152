"""A model that has passed the preflight, and the setting in which it is measured."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from pytest_jetson.board.board import Board
from pytest_jetson.engines.choose import default_threads
from pytest_jetson.engines.protocol import Engine, Job, Supervision
from pytest_jetson.errors import JetsonError
from pytest_jetson.measure.preflight import Fit, Room
from pytest_jetson.models.memory import active_parameters, bytes_per_token
from pytest_jetson.models.sources import ModelFile
from pytest_jetson.records.board import BoardState
from pytest_jetson.records.findings import Refused
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Measurement, ModelInfo
from pytest_jetson.records.settings import Settings, Workload

_DRY_RUN_TIMEOUT_S = 60


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Bench:
    """One test's verified board and limits."""

    test: str
    board: Board
    state: BoardState
    limits: Limits
    progress: Callable[[str], None]

    def blank(self, name: str, engine: str) -> Measurement:
        return Measurement(self.test, name, engine, self.state, now(), environment=self.board.environment())


@dataclass(frozen=True)
class Subject:
    model: ModelFile
    settings: Settings
    engine: Engine
    fit: Fit | None  # None where memory cannot be read, which the gates report

    def job(self, workload: Workload) -> Job:
        n_threads = self.settings.n_threads or default_threads()
        return Job(self.model.path, self.model.layout.n_vocab, self.settings, n_threads, workload)

    def check(self, workload: Workload) -> None:
        if workload.context_needed > self.settings.n_ctx:
            raise JetsonError(
                f"{workload.default_name} needs a context of {workload.context_needed} tokens, and n_ctx is "
                f"{self.settings.n_ctx}. Raise n_ctx or shorten the workload"
            )
        self.engine.check(self.job(workload))

    def info(self, workload: Workload) -> ModelInfo:
        model = self.model
        depth = workload.decode_depth + workload.n_gen / 2
        read_bytes = bytes_per_token(model.header, model.layout, self.settings, depth)
        return ModelInfo(model.name, model.sha256, read_bytes, active_parameters(model.header, model.layout))

    def build(self) -> dict[str, str]:
        with suppress(Refused, JetsonError):  # An engine that cannot start says so in its first round.
            return self.engine.identify()
        return {}


def prepare(bench: Bench, model: ModelFile, settings: Settings, engine: Engine) -> Subject:
    if not (room := Room.on(bench.board, settings, bench.limits.min_headroom)):
        return Subject(model, settings, engine, None)
    fit = Fit.from_header(model, settings, room)
    # Even a dry run takes memory for each cell, so an absurd context is not put to it.
    if fit.budget.kv_bytes < 4 * room.available_bytes:
        job = Subject(model, settings, engine, fit).job(Workload("measure"))
        fit = fit.corrected(engine.dry_run(job, Supervision(min(bench.limits.stall_timeout, _DRY_RUN_TIMEOUT_S))))
    return Subject(model, settings, engine, fit)
