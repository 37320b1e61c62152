"""A child process that has a deadline, keeps its log, and cannot outlive us."""

import os
import queue
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pytest_jetson.engines.llama_cpp.log import cause_lines, ran_out_of_memory
from pytest_jetson.engines.protocol import Supervision
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.findings import Finding, Refused

LOADING, WARM_UP = "load", "warm-up"
_TICK_S = 0.1
_LONGEST_LINE = 1 << 24
# The second read ends when our end of the pipe closes, which the kernel does even after SIGKILL.
_GUARD = 'read group && { read never; kill -KILL "-$group"; }'


class Line(NamedTuple):
    time_s: float
    text: str


class Failed(Refused):
    """An engine's failure, with the log that explains it."""

    def __init__(self, finding: Finding, log: str) -> None:
        super().__init__(finding)
        self.log = log


class Tethered:
    """A process group, output piped to us, that is killed when we close it or die."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, stdout: int = subprocess.PIPE
    ) -> None:
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        try:
            self.process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            self._guard.communicate()
            raise JetsonError(f"cannot start {argv[0]}: {error.strerror}") from None
        assert self._guard.stdin
        self._guard.stdin.write(b"%d\n" % self.process.pid)

    def close(self) -> None:
        if self._guard.returncode is not None:
            return
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self._guard.kill()
        self._guard.communicate()
        # A process stuck in a GPU driver ignores even SIGKILL, and must not take pytest with it.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        assert self.process.stdin
        self.process.stdin.close()


class Child:
    """An engine's process. Its stdout and stderr are one stream, so that log and answers stay in order.

    A line that holds `chatter` is only the echo of our own polling: it is no progress, and is dropped.
    """

    def __init__(
        self, argv: Sequence[str], supervision: Supervision, env: Mapping[str, str] | None = None, chatter: bytes = b""
    ) -> None:
        self._tethered = Tethered(argv, env)
        self._process = self._tethered.process
        with suppress(OSError):  # If memory runs out, the kernel picks the engine and not sshd.
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self._supervision, self._chatter = supervision, chatter
        self._events: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=500)
        self._output_s = self._progress_s = self._tick_s = time.monotonic()
        self.phase = LOADING
        threading.Thread(target=self._read, daemon=True, name="pytest-jetson-engine").start()

    @property
    def log(self) -> str:
        return "\n".join([*self._head, *self._tail])

    def send(self, line: str) -> None:
        assert self._process.stdin
        data = memoryview(line.encode() + b"\n")
        with suppress(BrokenPipeError):  # The next wait says how it died.
            while data:
                data = data[self._process.stdin.write(data) :]

    def post(self, event: object) -> None:
        """Wake `wait` from another thread."""
        self._events.put(event)

    def progressed(self, phase: str | None = None) -> None:
        self.phase = phase or self.phase
        self._progress_s = time.monotonic()

    def wait(self) -> object:
        """The next `Line` or posted event, or None after a tick without one."""
        try:
            event = self._events.get(timeout=_TICK_S)
        except queue.Empty:
            event = None
        if event is EOFError:
            raise self.failure(self._ending())
        now = time.monotonic()
        if now - self._tick_s >= _TICK_S:
            self._tick_s = now
            self._supervision.tick()
        # A loader shows progress by its output. Later on, a stuck engine can still log.
        last = max(self._progress_s, self._output_s) if self.phase == LOADING else self._progress_s
        if now - last > (timeout := self._supervision.stall_timeout_s):
            message = f"the engine made no progress for {timeout:g} s during {self.phase}, and was ended"
            raise Failed(Finding("engine-hung", message, "if it is only slow, raise --jetson-stall-timeout"), self.log)
        return event

    def keep(self, text: str) -> None:
        """Add a line to the log. The start of it describes the load, and the end a failure."""
        if text:
            (self._head if len(self._head) < 10_000 else self._tail).append(text[:1000])

    def failure(self, what: str) -> Failed:
        # CUDA's pools are allocated by the first graph that runs, so until then the load is not complete.
        loading = self.phase == LOADING or (self.phase == WARM_UP and ran_out_of_memory(self.log))
        code = "load-failed" if loading else "engine-crashed"
        message = "\n".join([f"the engine {what} during {self.phase}", *cause_lines(self.log)])
        return Failed(Finding(code, message), self.log)

    def close(self) -> None:
        self._tethered.close()

    @contextmanager
    def closed_on_error(self) -> Iterator["Child"]:
        try:
            yield self
        except BaseException:
            self.close()
            raise

    def _ending(self) -> str:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "closed its output"
        if status >= 0:
            return f"exited with status {status}"
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        return f"was killed by {name}" + (" (the kernel does that when memory runs out)" if name == "SIGKILL" else "")

    def _read(self) -> None:
        assert self._process.stdout
        pending = b""
        with self._process.stdout as stream:
            while chunk := stream.read(65536):
                now = time.monotonic()
                *lines, pending = (pending[-_LONGEST_LINE:] + chunk).split(b"\n")
                lines = [line for line in lines if not (self._chatter and self._chatter in line)]
                if lines or pending:  # The loader's dots come without a line's end.
                    self._output_s = now
                for line in lines:
                    self._events.put(Line(now, line.decode(errors="replace")))
        self._events.put(Line(time.monotonic(), pending.decode(errors="replace")))
        self._events.put(EOFError)


def output_of(argv: Sequence[str], timeout_s: float = 120) -> str:
    """What a short-lived program prints, whatever its exit status."""
    tethered = Tethered(argv)
    try:
        output: bytes = tethered.process.communicate(timeout=timeout_s)[0]
    except subprocess.TimeoutExpired:
        raise JetsonError(f"{argv[0]} did not answer within {timeout_s:g} s") from None
    finally:
        tethered.close()
    return output.decode(errors="replace")
