"""The `llama-bench` engine. One process runs a whole round, and each step collects its part."""

import json
import re
from collections import deque
from functools import cached_property
from typing import Any

from pytest_jetson.engines.child import WARM_UP, Child, Line
from pytest_jetson.engines.devices import Devices
from pytest_jetson.engines.llama_cpp.flags import Program, clean_environment
from pytest_jetson.engines.llama_cpp.job import Job, settings_in_effect
from pytest_jetson.engines.llama_cpp.log import read_load, read_settings
from pytest_jetson.engines.protocol import ModelSpec, Supervision
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.evidence import Timing
from pytest_jetson.records.workload import Workload

_PROGRESS = re.compile(r"llama-bench: benchmark \d+/\d+: (\w+)")
_PHASES = {"warmup": WARM_UP, "depth": WARM_UP, "prompt": "prefill", "generation": "decode"}


class LlamaBench:
    kind = "llama-bench"

    def __init__(self, path: str) -> None:
        self.program = path
        self._program = Program(path, self.kind, "--repetitions")

    def prepare(self, spec: ModelSpec) -> "BenchTarget":
        return BenchTarget(self, self._program, spec)

    def identify(self) -> dict[str, str]:
        return self._build

    @cached_property
    def _build(self) -> dict[str, str]:
        # Most builds have no --version. With nothing to measure, no model is loaded, and the table's footer names it.
        return self._program.build(r"^build: (\S+) \(", "-p", "0", "-n", "0", "-o", "md")

    def list_devices(self) -> Devices:
        return self._program.list_devices()


class BenchTarget:
    kind = LlamaBench.kind
    on_demand = False

    def __init__(self, engine: LlamaBench, program: Program, spec: ModelSpec) -> None:
        self._engine, self._program, self._spec = engine, program, spec
        self.session_type = BenchSession

    def identify(self) -> dict[str, str]:
        return self._engine.identify()

    def check(self, workload: Workload) -> None:
        self._program.verify()
        if "," in str(self._spec.path):
            raise JetsonError(f"llama-bench would split the path {self._spec.path} at its comma. Rename it")
        for flag in ["--progress", *(["--n-depth"] if workload.n_depth else [])]:
            if not self._program.usage(flag):
                raise JetsonError(f"{self._program.path} is too old for this measurement: it has no {flag}")

    def start(self, workload: Workload, supervision: Supervision) -> "BenchSession":
        job = Job.of(self._spec, workload)
        argv = [
            self._program.path,
            *self._program.common_flags(job),
            *("-p", str(workload.n_prompt), "-n", str(workload.n_gen), "-r", str(workload.repetitions)),
            *self._program.if_offered("--n-depth", str(workload.n_depth)),
            *self._program.if_offered("--direct-io", "0"),
            *("-o", "jsonl", "--progress", "--verbose"),
        ]
        with Child(argv, supervision, clean_environment()).closed_on_error() as child:
            return BenchSession(child, job)


class BenchSession:
    def __init__(self, child: Child, job: Job) -> None:
        self._child = child
        self._marks: list[float] = []
        self._timings: deque[Timing] = deque()
        while child.phase != WARM_UP:
            self._read()
        self.load = read_load(child.log)
        # llama-bench sizes the context to each phase, and has no flag to choose it.
        self.environment = settings_in_effect(job, self.load, **read_settings(child.log))

    def warm_up(self) -> None:
        """llama-bench warms up before each phase by itself."""

    def prefill(self) -> Timing:
        while not self._timings:
            self._read()
        return self._timings.popleft()

    decode = prefill  # Rows come in the order in which they are asked for.

    def close(self) -> None:
        self._child.close()

    def _read(self) -> None:
        if not isinstance(line := self._child.wait(), Line):
            return
        if progress := _PROGRESS.search(line.text):
            self._child.progressed(_PHASES.get(progress[1]))
            if progress[1] in ("prompt", "generation"):
                self._marks.append(line.time_s)
        elif (at := line.text.find('{"build_commit"')) >= 0:
            try:
                self._take(json.loads(line.text[at:]))
            except (ValueError, KeyError) as error:
                raise self._child.failure(f"printed a result that cannot be read ({error!r})") from None
        else:
            self._child.keep(line.text)

    def _take(self, row: dict[str, Any]) -> None:
        self.environment["llama.cpp"] = row["build_commit"]
        self.environment["build features"] = " ".join(filter(None, (row.get("backends"), row.get("gpu_info"))))
        for start_s, nanoseconds in zip(self._marks, row["samples_ns"], strict=True):
            seconds = nanoseconds / 1e9
            self._timings.append(Timing(row["n_prompt"] + row["n_gen"], seconds, start_s, start_s + seconds))
        self._marks.clear()
