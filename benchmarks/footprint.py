"""What the plugin itself costs: reading a header, lying idle, sampling, and pytest's memory."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from harness import OURS, PYTEST, finish, target, timed

from pytest_jetson.board.accumulator import TelemetryAccumulator
from pytest_jetson.board.board import Board
from pytest_jetson.board.root import Root
from pytest_jetson.measure.sampler import Sampler
from pytest_jetson.models import synthetic
from pytest_jetson.sim.tree import create_board

READ = """
import pathlib, re, sys, time
{imports}
start = time.perf_counter()
read(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - start, re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
PEAK = """
import re
def test_it(load_gguf):
    load_gguf("synthetic:100m", n_ctx=2048).measure(64, 32)
    print("peak", re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


def header(folder: Path) -> None:
    synthetic.write_model(path := folder / "m.gguf", "m", replace(synthetic.SHAPES["tiny"], vocabulary=150_000))
    imports = "from pytest_jetson.models.header import read_header as read", "from gguf import GGUFReader as read"
    (our_s, our_kib), (their_s, their_kib) = (
        map(float, timed(sys.executable, "-c", READ.format(imports=line), path).out.split()) for line in imports
    )
    target(
        f"header of 150,000 tokens: {our_s:.2f} s and {our_kib / 1024:.0f} MiB, {their_s / our_s:.0f}x faster and "
        f"{their_kib / our_kib:.0f}x smaller than gguf's reader (under 0.2 s and 50 MiB)",
        our_s < 0.2 and our_kib < 50 * 1024,
    )


def idle(folder: Path) -> None:
    (folder / "test_other.py").write_text("def test_other(): pass")
    pairs = []
    for turn in range(60):
        order = [OURS, []][:: 1 if turn % 2 else -1]
        seconds = {bool(plugin): timed(*PYTEST, *plugin, "test_other.py", cwd=folder).seconds for plugin in order}
        pairs.append((seconds[True], seconds[False]))
    added_s, ratio = median(a - b for a, b in pairs), median(a / b for a, b in pairs)
    target(f"a run that does not use us: {added_s * 1e3:+.0f} ms, {ratio:.3f}x (under 20 ms)", added_s < 0.02)


def sampler(folder: Path) -> None:
    sim = create_board(folder / "board", "orin-nano-super")
    with Sampler(Board(Root(sim.root, str(sim.bin)))) as watch, watch.recording(TelemetryAccumulator()):
        start = time.process_time()
        time.sleep(10)
        share = (time.process_time() - start) / 10
    target(f"the sampler on a simulated board: {share:.2%} of a core (under 1%)", share < 0.01)


def memory(folder: Path) -> None:
    (folder / "test_peak.py").write_text(PEAK)
    options = "-s", "test_peak.py", "--jetson-sim=orin-nano-super", "--jetson-rounds=2", "--jetson-json=run.json"
    timed(*PYTEST, *OURS, *options, "--jetson-save", cwd=folder)
    peak_mib = int(timed(*PYTEST, *OURS, *options, cwd=folder).out.partition("peak ")[2].split()[0]) / 1024
    target(f"pytest's own process in a gated run: {peak_mib:.0f} MiB (under 120)", peak_mib < 120)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in (header, idle, sampler, memory):
            part(Path(scratch))
    finish()
