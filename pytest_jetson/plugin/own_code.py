"""What `jetson_benchmark` and `jetson_beside` hand to a test."""

import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from typing import Any, TypeVar

from pytest_jetson.engines.command import Command
from pytest_jetson.errors import JetsonError, naming
from pytest_jetson.gates.reference import Absent
from pytest_jetson.measure.calls import CallSource, measure_calls
from pytest_jetson.measure.monitor import Watch
from pytest_jetson.plugin.benchmark import describe_board
from pytest_jetson.plugin.inputs import inputs_of
from pytest_jetson.plugin.item import ItemState
from pytest_jetson.plugin.timer import Timer
from pytest_jetson.records.findings import Finding, Refused
from pytest_jetson.records.results import Measurement, Observation, Result
from pytest_jetson.records.units import parse_fraction
from pytest_jetson.records.workload import Workload
from pytest_jetson.workloads.own_code import CALL, Calls, Figure, in_blocks, positive_numbers

T = TypeVar("T")
_ENGINE = "none"
# The version of each is recorded if the test has imported it, and named as a cause when it has changed.
_LIBRARIES = ("torch", "tensorrt", "onnxruntime", "tensorflow", "transformers", "ctranslate2", "cv2", "cupy", "numpy")


class Benchmark:
    """Called like pytest-benchmark's `benchmark`. Afterwards it has `.metrics` and `.findings`."""

    def __init__(self, state: ItemState, fixture: Callable[[], Any]) -> None:
        self._state, self._fixture = state, fixture
        self._result: Result | None = None
        # A figure's samples come when the work is over, so the board is watched from the start of the test.
        self._watch = Watch(state.context)
        if state.has_board:
            self._watch.start()

    def __call__(self, function_to_benchmark: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        return self._measure(function_to_benchmark, lambda fixture: fixture(function_to_benchmark, *args, **kwargs))

    def pedantic(self, target: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return self._measure(target, lambda fixture: fixture.pedantic(target, *args, **kwargs))

    def figure(self, name: str, samples: object, *, better: str, tolerance: str | float = "5%") -> Result:
        """Gate positive numbers of your own, one from each repetition. `better` is "higher" or "lower"."""
        state = self._state
        with state.noting_errors(), naming("figure()"):
            with naming("tolerance"):
                fraction = parse_fraction(tolerance)
            workload = Figure(name, better, fraction)
            values = positive_numbers(samples)
            state.begin(name)
        blank, blocks = self._blank(name, workload), in_blocks(values)
        self._watch.stop()
        watched = self._watch.measurement(replace(blank, environment=blank.environment | self._libraries()))
        self._watch.start()
        measurement = replace(watched, samples={name: tuple(float(f"{x:.6g}") for x in blocks), **watched.samples})
        sample = "one" if len(blocks) == len(values) else f"the mean of about {len(values) / len(blocks):.0f} in a row"
        remarks = f"a sample is {sample} of the {len(values)} numbers that the test gave", *self._remarks()
        return state.deliver(Observation(measurement, remarks=remarks), state.reference(blank))

    @property
    def metrics(self) -> dict[str, float]:
        return self._measured().metrics

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self._measured().findings

    def close(self) -> None:
        self._watch.stop()

    def __getattr__(self, name: str) -> Any:
        if name not in ("extra_info", "group", "name", "fullname", "stats", "enabled", "disabled"):
            raise AttributeError(f"jetson_benchmark has no {name}")
        return getattr(self._fixture(), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._fixture(), name, value)

    def _measure(self, function: Callable[..., T], run: Callable[[Any], Any]) -> T:
        __tracebackhide__ = True
        state = self._state
        with state.noting_errors():
            if not callable(function):
                raise JetsonError(f"jetson_benchmark takes a function and its arguments, got {function!r:.80}")
            if CALL in state.names:
                raise JetsonError("jetson_benchmark times one callable in a test, as `benchmark` does")
            timer: Timer[T] = Timer(self._fixture(), run)
            describe_board(self._fixture(), state.context.state)
            state.begin(CALL)
        blank = self._blank(CALL, Calls())
        if timer.is_disabled:
            message = "--benchmark-disable turns the timing off, so nothing is gated"
            refusal = Finding("not-measured", message, "pass --benchmark-enable")
            state.deliver(Observation(blank, (refusal,), complete=False), Absent())
        reference = state.reference(blank)
        self._watch.stop()
        source = CallSource(state.context, blank, reference, timer.time_calls)
        observation = measure_calls(source, state.context, self._libraries)
        self._watch.start()
        remarks = (*observation.remarks, *self._remarks())
        self._result = state.deliver(replace(observation, remarks=remarks), reference)
        return timer.returned

    def _blank(self, name: str, workload: Workload) -> Measurement:
        return replace(self._state.context.blank(name, _ENGINE), workload=workload)

    def _remarks(self) -> list[str]:
        if self._state.config.against:
            return ["--jetson-against swaps only engines, so this is compared with its baseline"]
        return []

    def _libraries(self) -> dict[str, str]:
        versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
        found = {"Python": platform.python_version()} | {name: str(text) for name, text in versions.items() if text}
        if not (imported := getattr(sys.modules.get("llama_cpp"), "__version__", None)):
            with suppress(metadata.PackageNotFoundError):  # The callable may use them in a process of its own.
                found["bindings"] = metadata.version("llama-cpp-python")
            return found
        with suppress(Refused, JetsonError):
            # One version of the bindings can be built on any llama.cpp, with or without CUDA.
            build = self._state.resources.engine("python").identify()
            found |= build if build["bindings"] == imported else {}
        return found | {"bindings": str(imported)}

    def _measured(self) -> Result:
        if self._result is None:
            raise JetsonError("jetson_benchmark has its result only after it has timed a callable")
        return self._result


def start_beside(state: ItemState, command: object, ready: object) -> None:
    context = state.context
    with state.noting_errors():
        if ready is not None and (not isinstance(ready, str) or not ready.strip() or len(ready) > 1000):
            raise JetsonError(f"ready must be some text that the program prints, got {ready!r:.80}")
        parsed = Command.parse(command, state.item.config.rootpath)
        state.inputs.update(inputs_of(parsed))
        if state.is_stopped:  # The test will fail without running.
            return
        # From here on the GPU's load is taken for this program's, so now is the last chance to see another's.
        sensors = context.board.sensors()
        state.tolerating(lambda: context.wait_until_idle(lambda: sensors.sample().gpu_load))
        if not state.is_stopped:
            context.beside.start(parsed, ready).wait_until_ready(context.limits.stall_timeout, context.activity.tell)
            state.tolerating(context.check_beside)
