"""Whether the work ran on the GPU."""

from collections.abc import Iterator

from pytest_jetson.records.evidence import Load
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.settings import ALL_LAYERS

# Without CUDACXX, an install that cannot find nvcc may end up as a CPU build.
REBUILD_BINDINGS = (
    'CUDACXX=/usr/local/cuda/bin/nvcc CMAKE_ARGS="-DGGML_CUDA=on -DLLAVA_BUILD=OFF" '
    "pip install --force-reinstall --no-deps --no-cache-dir --no-binary llama-cpp-python llama-cpp-python"
)
_REBUILD_PROGRAMS = "CUDACXX=/usr/local/cuda/bin/nvcc cmake -B build -DGGML_CUDA=ON && cmake --build build"


def offload_finding(asked: int, load: Load, engine: str, can_offload: bool) -> Finding | None:
    """GPU layers asked for and not got."""
    if asked == 0:
        return None
    total = load.total_layers or 1
    if load.gpu_layers >= (total if asked == ALL_LAYERS else min(asked, total)):
        return None
    wanted = "all layers" if asked == ALL_LAYERS else f"{asked} layers"
    got = f"{load.gpu_layers} of {total}" if load.total_layers else "none"
    remedy = "free some memory: the engine may have kept layers back to fit"
    if load.gpu_layers == 0:
        command = REBUILD_BINDINGS if engine == "python" else _REBUILD_PROGRAMS
        remedy = f"{'build' if can_offload else 'pass n_gpu_layers=0 here. On a Jetson, build'} with CUDA: {command}"
    return Finding("cpu-fallback", f"{wanted} should be on the GPU, and llama.cpp put {got} there", remedy)


def moved_findings(old: Load | None, new: Load) -> Iterator[Finding]:
    """Parts that left the GPU although the layers asked for are on it."""
    moved = []
    if old and new.gpu_layers < old.gpu_layers:
        moved.append(f"{new.gpu_layers} layers are on the GPU, down from {old.gpu_layers}")
    elif new.gpu_layers:
        whole = new.gpu_layers == new.total_layers
        expected = old.kv_gpu_share if old else 1.0 if whole else None
        if new.kv_gpu_share is not None and expected is not None and new.kv_gpu_share < expected - 0.02:
            moved.append(f"{new.kv_gpu_share:.0%} of the KV cache is on the GPU, not {expected:.0%}")
        if new.attention_on_cpu and not (old.attention_on_cpu if old else not whole):
            moved.append("llama.cpp found no GPU kernel for flash attention")
        # An operation without a GPU kernel logs nothing, but costs every layer a trip to the CPU and back.
        elif old and old.graph_splits and (new.graph_splits or 0) - old.graph_splits >= max(new.gpu_layers - 1, 2):
            moved.append(
                f"graph splits rose from {old.graph_splits} to {new.graph_splits}, so part of each layer, "
                "usually attention, runs on the CPU"
            )
    if moved:
        remedy = "check the build's CUDA options; mixed cache types need -DGGML_CUDA_FA_ALL_QUANTS=ON"
        yield Finding("cpu-fallback", "; ".join(moved), remedy)
