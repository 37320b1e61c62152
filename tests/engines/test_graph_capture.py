"""CUDA captures a graph on the second call of one shape in a row. That must not fall in a timed phase."""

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
