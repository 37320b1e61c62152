"""Our prefill and decode against llama-bench's, on the same libraries and settings.

A shared machine's speed wanders by 10% from one second to the next. So both programs run at once, and are
stopped and continued in equal slices of 40 ms. Each times itself as it always does, the other's slices included,
and the wandering cancels in the ratio. Every pair is two fresh processes, and they take turns to start first.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from harness import finish, interval, target
from reference import llama_bench

from pytest_jetson.engines.choose import choose_engine, default_threads
from pytest_jetson.engines.protocol import Job, Supervision
from pytest_jetson.models.sources import open_model
from pytest_jetson.records.settings import Settings, Workload

PAIRS, REPETITIONS, SLICE_S = 20, 5, 0.04


@contextmanager
def slicing(pids: list[int]) -> Iterator[None]:
    done = threading.Event()

    def alternate() -> None:
        while not done.is_set():
            for stopped, running in (pids, pids[::-1]):
                for pid, number in (stopped, signal.SIGSTOP), (running, signal.SIGCONT):
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
                time.sleep(SLICE_S)

    thread = threading.Thread(target=alternate)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def ratio(job: Job, phase: str, ours_first: bool) -> float:
    specs = ["python", f"llama-bench:{llama_bench()}"]
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        sessions: dict[str, Any] = {}
        for spec in specs if ours_first else specs[::-1]:
            sessions[spec] = stack.enter_context(closing(choose_engine(spec, Path()).start(job, Supervision(300))))
            os.kill(sessions[spec]._child._process.pid, signal.SIGSTOP)
        ours, theirs = (sessions[spec] for spec in specs)
        with slicing([session._child._process.pid for session in (ours, theirs)]):
            reference = pool.submit(lambda: [getattr(theirs, phase)() for _ in range(REPETITIONS)])
            ours.warm_up(job.workload.n_prompt)
            timings = [getattr(ours, phase)() for _ in range(REPETITIONS)]
            # llama-bench may have begun its first repetition before the slices did.
            found = fmean(t.seconds for t in reference.result()[1:]) / fmean(t.seconds for t in timings[1:])
    print(f"{found:.3f}", end=" ", flush=True)
    return found


if __name__ == "__main__":
    model = open_model("synthetic:100m", Path())
    for phase, workload in ("prefill", Workload("measure", 512, 0)), ("decode", Workload("measure", 0, 128)):
        settings = Settings(workload.context_needed, 0)  # llama-bench sizes its context like this.
        job = Job(
            model.path, model.layout.n_vocab, settings, default_threads(), replace(workload, repetitions=REPETITIONS)
        )
        change, low, high = interval([ratio(job, phase, pair % 2 == 0) for pair in range(PAIRS)])
        print()
        target(
            f"{phase} against llama-bench: {change:+.1%}, 95% interval {low:+.1%} to {high:+.1%} (within 2%)",
            max(-low, high) < 0.02,
        )
    finish()
