"""CUDA captures a graph on the second call of one shape in a row. That must not fall in a timed phase."""

import json
import re

import pytest

from tests.support.lab import LOAD, ON_GPU

# ggml-cuda's rule, at a second a capture. The cache that attention reads grows in steps of 256 cells.
CAPTURING = """
state.shapes, decode = [], llama_cpp.llama_decode
def capturing(context, batch):
    cells = llama_cpp.llama_memory_seq_pos_max(llama_cpp.llama_get_memory(context), 0) + 1 + batch.n_tokens
    state.shapes.append((batch.n_tokens, -(-cells // 256)))
    before_last, last, this = [None, None, *state.shapes][-3:]
    state.clock_s += this == last != before_last
    return decode(context, batch)
llama_cpp.llama_decode = capturing
"""
ON_ALL_LAYERS = LOAD.replace("n_ctx=256", "n_ctx=512, n_gpu_layers=-1")


@pytest.mark.parametrize("workload", ["32, 8", "32, 8, n_depth=256"])
def test_a_capture_is_not_timed(lab, workload):
    lab.test(f"{ON_ALL_LAYERS}.measure({workload})")
    lab.steer(log=ON_GPU, at_load=CAPTURING)
    metrics = lab.gate("--jetson-save").green().metrics
    assert metrics["prefill_tok_s"] == pytest.approx(1000) and metrics.get("decode_tok_s", 100) == pytest.approx(100)


def output_as_if_on_a_gpu(lab, tools, kind):
    """Gives the run, and all that a real program printed in it."""
    (script := lab.path / kind).write_text(f'#!/bin/sh\necho "{ON_GPU}"\n{tools("b6191", kind)} "$@" 2>&1 | tee log\n')
    script.chmod(0o755)
    lab.board("orin-nano-super", rails=False)
    lab.test(f"{ON_ALL_LAYERS}.measure(32, 8)")
    ran = lab.gate("--jetson-save", f"--jetson-engine={kind}:{script}", "--jetson-waive=cpu-fallback")
    return ran, (lab.path / "log").read_text()


def test_the_first_repetition_of_llama_bench_is_dropped(lab, tools):
    ran, output = output_as_if_on_a_gpu(lab, tools, "llama-bench")
    _, second_ns = json.loads(re.search(r'{"build_commit.*', output)[0])["samples_ns"]
    assert ran.metrics["prefill_tok_s"] == pytest.approx(32e9 / second_ns, rel=1e-4)


def test_a_server_gets_each_shape_twice_before_it_is_timed(lab, tools):
    _, output = output_as_if_on_a_gpu(lab, tools, "llama-server")
    counts = re.findall(r"prompt eval time.*?/ +(\d+) tokens.*\n +eval time.*?/ +(\d+) tokens", output)
    assert counts[1:6] == [("32", "1")] * 3 + [("1", "2"), ("1", "9")]
