"""Runs rounds of one engine, and keeps their evidence."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from pytest_jetson.board.accumulator import TelemetryAccumulator
from pytest_jetson.engines.child import Failed
from pytest_jetson.engines.protocol import Session, Supervision, TurnSession
from pytest_jetson.gates.placement import offload_finding
from pytest_jetson.measure.diagnosis import diagnose
from pytest_jetson.measure.energy import SHORTEST_PHASE_S, phase_watts
from pytest_jetson.measure.latency import pooled_figures, round_samples
from pytest_jetson.measure.lease import wait_until_idle
from pytest_jetson.measure.sampler import Sampler
from pytest_jetson.measure.subject import Bench, Subject
from pytest_jetson.records.evidence import Load, Prediction, Request, Timing
from pytest_jetson.records.findings import Finding, Refused
from pytest_jetson.records.results import Measurement
from pytest_jetson.records.settings import Workload
from pytest_jetson.records.units import MIB, format_bytes

# Far enough above the kernel's own limit that a load can be caught between two readings.
_WATCHDOG_BYTES = 160 * MIB
_LOWEST_WATCHDOG_BYTES = 48 * MIB


class Rounds:
    def __init__(self, bench: Bench, subject: Subject, workload: Workload, name: str) -> None:
        self.bench, self.subject, self.workload, self.name = bench, subject, workload, name
        self.tally = TelemetryAccumulator(bench.state)
        self.noted: list[Finding] = []
        self.figures: dict[str, float] = {}
        self.samples: defaultdict[str, list[float]] = defaultdict(list)
        self.count = 0
        self._blank = replace(
            bench.blank(name, subject.engine.kind),
            model=subject.info(workload),
            settings=subject.settings,
            workload=workload,
            budget=subject.fit.budget if subject.fit else None,
        )
        self._environment = subject.build()
        self._load: Load | None = None
        self._fingerprint: tuple[Prediction, ...] = ()
        self._long_fingerprint: tuple[Prediction, ...] = ()
        self._finite = True
        self._token_ms: list[tuple[float, ...]] = []
        self._requests: list[Request] = []
        self._doing = "starting"

    def measurement(self) -> Measurement:
        # A phase that only some rounds made long enough for the power sensor gets no energy figure at all.
        samples = {
            n: v for n, v in self.samples.items() if len(v) >= self.count or not re.match(r"[a-z]+_(w|mj)(_|$)", n)
        }
        return replace(
            self._blank,
            samples={name: tuple(float(f"{v:.6g}") for v in values) for name, values in samples.items()},
            figures=self.figures | pooled_figures(self._requests, self.workload.n_prompt),
            environment=self._blank.environment | self._environment,
            load=self._load,
            telemetry=self.tally.summary(),
            fingerprint=self._fingerprint if self._finite else (),
            long_fingerprint=self._long_fingerprint if self._finite else (),
            finite=self._finite,
            token_ms=tuple(self._token_ms),
        )

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.samples[name].append(value)

    def add_requests(self, requests: Sequence[Request]) -> None:
        self._requests += requests
        self.add(round_samples(requests, self.workload.n_prompt))

    def say(self, doing: str) -> None:
        self._doing = doing
        self.bench.progress(doing)

    def note(self, finding: Finding | None) -> None:
        """A finding that ends the measurement, unless it is waived."""
        if finding and finding.code not in self.bench.limits.waive:
            raise Refused(finding)
        if finding and all(known.code != finding.code for known in self.noted):
            self.noted.append(finding)

    def check_output(self, evidence: Timing | Request) -> None:
        self._finite = self._finite and evidence.finite

    def speed_of(self, timings: Sequence[Timing]) -> float:
        for timing in timings:
            self.check_output(timing)
        if token_s := [seconds for timing in timings for seconds in timing.token_s][: self.workload.n_gen]:
            self._token_ms.append(tuple(float(f"{seconds * 1e3:.4g}") for seconds in token_s))
        return sum(timing.n_tokens for timing in timings) / sum(timing.seconds for timing in timings)

    def run(self, watch: Sampler, keep_speed: bool = True) -> None:
        """One fresh process, alone on the board. Where turns will give the speed, this round's is not kept."""
        self.count += 1
        with self.solo(watch, keep_speed) as session:
            values = {}
            if self.workload.method == "request":
                values = self._run_requests(watch, session, keep_speed)
            elif self.workload.n_prompt:
                values = self._run_phase(watch, "prefill", session.prefill)
            # Decode adds nothing to the memory that the warm-up took, so before turns it runs only for its energy.
            if self.workload.method == "measure" and self.workload.n_gen and (keep_speed or watch.power):
                values |= self._run_phase(watch, "decode", session.decode)
            self.add({name: value for name, value in values.items() if keep_speed or not name.endswith("_tok_s")})

    @contextmanager
    def solo(self, watch: Sampler, keep_speed: bool = True) -> Iterator[Session]:
        """A warm engine whose memory is judged, and whose output is checked the first time."""
        self.note(wait_until_idle(lambda: watch.sample().gpu_load))
        first = self._load is None
        try:
            with watch.recording(self.tally), self._session(watch, in_turns=False) as session:
                self._warm_up(watch, session, self.workload.n_prompt, brief=not keep_speed)
                yield session
                if first:
                    self._take_fingerprints(session)
        finally:
            if (lowest := watch.lowest_available_bytes) is not None:
                self.add({"headroom_mib": (lowest - self._uncounted_bytes()) / MIB})

    @contextmanager
    def paired(self, watch: Sampler, prefills: bool) -> Iterator[TurnSession]:
        """A warm engine that will take turns with another."""
        with self._session(watch, in_turns=True) as session:
            assert isinstance(session, TurnSession)
            self._warm_up(watch, session, self.workload.n_prompt if prefills else 0, brief=True)
            yield session

    def _warm_up(self, watch: Sampler, session: Session, n_prompt: int, brief: bool) -> None:
        # One whole micro-batch touches every buffer and kernel that the prompt will. A CPU has no kernels
        # to load, and its page faults cost both sides of a pair the same percent.
        settings = self.subject.settings
        with self._explaining(watch), watch.phase("warm-up"):
            session.warm_up(min(n_prompt, settings.n_ubatch, 32 if brief and not settings.offloads else n_prompt))

    def _take_fingerprints(self, session: Session) -> None:
        job = self.subject.job(self.workload)
        self._fingerprint = session.fingerprint(job.fingerprint_tokens())
        # CUDA chooses kernels and tiles by the batch's size. On a CPU a second prefill would cost too much.
        if job.settings.offloads and (tokens := job.long_fingerprint_tokens()):
            self._long_fingerprint = session.fingerprint(tokens)
        self._finite &= all(math.isfinite(sum(p.logprobs)) for p in self._fingerprint + self._long_fingerprint)

    def _uncounted_bytes(self) -> int:
        """What the kernel counts as available, although the model needs it."""
        load, fit = self._load, self.subject.fit
        if not load:
            return 0
        # llama-bench sizes its context to the workload, and so spares itself the rest of the cache.
        smaller = int(self._environment.get("n_ctx", 2**31)) < self.subject.settings.n_ctx
        return load.mapped_bytes + (max(fit.budget.kv_bytes - (load.kv_bytes or 0), 0) if fit and smaller else 0)

    @contextmanager
    def _session(self, watch: Sampler, in_turns: bool) -> Iterator[Session]:
        subject = self.subject
        supervision = Supervision(self.bench.limits.stall_timeout, lambda: self._tick(watch))
        with self._explaining(watch), watch.phase("load"):
            session = subject.engine.start(replace(subject.job(self.workload), in_turns=in_turns), supervision)
        with closing(session):
            self._load = session.load
            self._environment |= session.environment
            asked = subject.settings.n_gpu_layers
            self.note(offload_finding(asked, session.load, subject.engine.kind, self.bench.board.can_offload))
            try:
                yield session
            finally:
                self._environment |= session.environment  # llama-bench names its backends only with a result.

    def _run_phase(self, watch: Sampler, phase: str, step: Callable[[], Timing]) -> dict[str, float]:
        # Repeats make one steady stretch for the power sensor, unless the cache is refilled between them.
        lengthen = bool(watch.power) and self.subject.engine.interactive and not self.workload.n_depth
        with self._explaining(watch), watch.phase(phase):  # llama-bench's warm-up falls in here.
            timings = [step()]
            while lengthen and timings[-1].end_s - timings[0].start_s < SHORTEST_PHASE_S:
                timings.append(step())
        return _with_energy(watch, phase, self.speed_of(timings), timings)

    def _run_requests(self, watch: Sampler, session: Session, keep_speed: bool) -> dict[str, float]:
        requests = []
        with watch.phase("request"):
            for index in range(self.workload.repetitions):
                self.say(f"round {self.count}, request {index + 1} of {self.workload.repetitions}")
                requests.append(session.request())
                self.check_output(requests[-1])
        if keep_speed:
            self.add_requests(requests)
        tok_s = sum(request.n_gen for request in requests) / sum(request.arrivals_s[-1] for request in requests)
        return _with_energy(watch, "request", tok_s, requests)

    def _tick(self, watch: Sampler) -> None:
        self.bench.progress(self._doing)
        floor = max(min(_WATCHDOG_BYTES, self.bench.limits.min_headroom), _LOWEST_WATCHDOG_BYTES)
        if (available := watch.available_bytes()) is not None and available < floor and (fit := self.subject.fit):
            why = f"the watchdog ended the engine with {format_bytes(available)} left, before the kernel had to. "
            raise Refused(fit.refusal(f"{why}By the estimate, "))

    @contextmanager
    def _explaining(self, watch: Sampler) -> Iterator[None]:
        """Gives a failed load its class and likely causes."""
        try:
            yield
        except Failed as failure:
            finding = failure.finding
            l4t, use_mmap = self.bench.board.identity.l4t, self.subject.settings.use_mmap
            if finding.code == "load-failed" and (
                found := diagnose(failure.log, l4t, watch.sensors.memory.read(), use_mmap)
            ):
                finding = Finding(finding.code, f"{found.kind}: {finding.message}", "\n".join(found.causes))
            raise Refused(finding) from None


def _with_energy(watch: Sampler, phase: str, tok_s: float, spans: Sequence[Timing | Request]) -> dict[str, float]:
    values = {f"{phase}_tok_s": tok_s} | phase_watts(phase, watch.power.copy(), spans[0].start_s, spans[-1].end_s)
    if watts := values.get(f"{phase}_w"):
        values[f"{phase}_mj_per_token"] = 1000 * watts / tok_s
    return values
