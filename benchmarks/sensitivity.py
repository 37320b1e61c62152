"""Live A/B of identical engines and of a 10% slowdown, beside pytest-benchmark's `median:5%`. It takes 20 minutes."""

import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import OURS, PYTEST, finish, target, timed

from pytest_jetson.engines.choose import default_threads
from pytest_jetson.models.sources import open_model

HERE = Path(__file__).parent.resolve()
THEIRS = """
import sys
from pytest_jetson.engines.llama_cpp.worker import Worker
sys.path.append({here!r})

def test_decode(benchmark):
    {prepare}
    worker = Worker()
    settings = dict(n_gpu_layers=0, use_mmap=True, n_ctx=2048, n_batch=2048, n_ubatch=512, type_k=1, type_v=1)
    worker.load({path!r}, dict(settings, n_threads={threads}, flash_attn=1), list(range(128)), False)
    worker.decode(0, 4, 0)
    benchmark.pedantic(worker.decode, (0, 128, 0), rounds=5)
"""


def main(folder: Path, trials: int) -> None:
    model = open_model("synthetic:100m", Path())
    (folder / "test_ours.py").write_text("def test_it(load_gguf): load_gguf('synthetic:100m', n_ctx=2048).measure()")
    (folder / "slowed").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{HERE}/slowed.py" "$@"\n')
    (folder / "slowed").chmod(0o755)

    def theirs(slowed: bool, *options: str) -> bool:
        prepare = "import slowed; slowed.slow_down()" if slowed else "pass"
        source = THEIRS.format(here=str(HERE), prepare=prepare, path=str(model.path), threads=default_threads())
        (folder / "test_theirs.py").write_text(source)
        ran = timed(*PYTEST, "test_theirs.py", *options, cwd=folder)
        assert ran.status == 0 or "Performance has regressed" in ran.out, ran.out
        return ran.status != 0

    red = caught = their_red = their_caught = 0
    seconds, losses = [], []
    compare = "--benchmark-compare", "--benchmark-compare-fail=median:5%"
    theirs(False, "--benchmark-autosave")
    for trial in range(trials):
        # Each of its runs is compared with the one just before, which is its best case.
        their_red += theirs(False, *compare, "--benchmark-autosave")
        their_caught += theirs(True, *compare)
        same, slowed = (
            timed(*PYTEST, *OURS, "test_ours.py", "--jetson-against=python", f"--jetson-engine={engine}", cwd=folder)
            for engine in ("python", "python:./slowed")
        )
        red += same.status != 0
        caught += slowed.status == 1 and "decode-slower" in slowed.out
        losses += map(float, re.findall(r"^decode-slower: .*?\(-([\d.]+)%", slowed.out, re.M)[:1])
        seconds += [same.seconds, slowed.seconds]
        for ran in (same, slowed):
            row = next(line for line in ran.out.splitlines() if line.endswith("test_it pp512-tg128"))
            print(f"trial {trial + 1}, {ran.seconds:.0f} s: {row.partition('test_ours')[0]}", flush=True)
            print(*re.findall(r"^inconclusive: .*\n", ran.out, re.M), sep="", end="")
    target(
        f"identical engines: {red} of {trials} red; pytest-benchmark {their_red} (1 in 20 at most)", red <= trials / 20
    )
    target(
        f"10% slower: {caught} of {trials} caught; pytest-benchmark {their_caught} (19 in 20)", caught >= trials * 0.95
    )
    if losses:
        print(f"       those measured a loss of {median(losses):.1f}% ({min(losses)}% to {max(losses)}%)")
    late = sum(value > 60 for value in seconds)
    target(
        f"a verdict takes {median(seconds):.0f} s, at most {max(seconds):.0f} s; "
        f"{late} of {len(seconds)} took over 60 s (none)",
        not late,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 20)
    finish()
