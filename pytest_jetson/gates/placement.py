"""Whether the work ran on the GPU."""

from collections.abc import Iterator

from pytest_jetson.gates.gate import Evidence, Need, comparing_gate, gate
from pytest_jetson.records.evidence import Load
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.results import Measurement
from pytest_jetson.records.settings import ALL_LAYERS


def offload_finding(asked: int, load: Load) -> Finding | None:
    """GPU layers asked for and not got."""
    if asked == 0 or not load.tells_layers:
        return None
    total = load.total_layers or 1
    if load.gpu_layers >= (total if asked == ALL_LAYERS else min(asked, total)):
        return None
    wanted = "all layers" if asked == ALL_LAYERS else f"{asked} layers"
    got = f"{load.gpu_layers} of {total}" if load.total_layers else "none"
    remedy = "free some memory: the engine may have kept layers back to fit"
    if load.gpu_layers == 0:
        remedy = "`pytest-jetson doctor` says why an engine has no GPU"
    return Finding("cpu-fallback", f"{wanted} should be on the GPU, and llama.cpp put {got} there", remedy)


def _tells_placement(measurement: Measurement) -> bool:
    if not (load := measurement.load) or not _offloads(measurement) or not load.tells_layers:
        return False
    return not load.gpu_layers or (load.kv_gpu_share is not None and load.graph_splits is not None)


def _offloads(measurement: Measurement) -> bool:
    return bool(measurement.load and measurement.settings and measurement.settings.offloads)


_PLACEMENT = Need(
    "lines on where the layers, the KV cache and the graph went in the engine's log",
    _tells_placement,
    due=_offloads,
    remedy="this build may word its log in a new way: upgrade pytest-jetson",
)
_CHECK_THE_BUILD = "check the build's CUDA options; mixed cache types need -DGGML_CUDA_FA_ALL_QUANTS=ON"


def _is_whole(load: Load) -> bool:
    return load.gpu_layers == load.total_layers


def _moved_parts(load: Load, kv_gpu_share: float, attention_was_on_cpu: bool) -> Iterator[str]:
    if load.kv_gpu_share is not None and load.kv_gpu_share < kv_gpu_share - 0.02:
        yield f"{load.kv_gpu_share:.0%} of the KV cache is on the GPU, not {kv_gpu_share:.0%}"
    if load.attention_on_cpu and not attention_was_on_cpu:
        yield "llama.cpp found no GPU kernel for flash attention"


@gate("cpu-fallback", _PLACEMENT)
def whole_offload(evidence: Evidence) -> Iterator[Finding]:
    """With every layer on the GPU, the cache and attention belong there too. A baseline may say otherwise."""
    load, old = evidence.new.load, evidence.reference.measurement
    assert load
    if _is_whole(load) and not (old and _tells_placement(old)) and (moved := list(_moved_parts(load, 1.0, False))):
        yield Finding("cpu-fallback", "; ".join(moved), _CHECK_THE_BUILD)


@comparing_gate("cpu-fallback", _PLACEMENT)
def same_placement(old: Measurement, evidence: Evidence) -> Iterator[Finding]:
    before, after = old.load, evidence.new.load
    assert before and after
    moved = []
    if after.gpu_layers < before.gpu_layers:
        moved.append(f"{after.gpu_layers} layers are on the GPU, down from {before.gpu_layers}")
    elif after.gpu_layers:
        moved += _moved_parts(after, before.kv_gpu_share or 0, before.attention_on_cpu)
        # An operation without a GPU kernel logs nothing, but costs every layer a trip to the CPU and back.
        if before.graph_splits and (after.graph_splits or 0) - before.graph_splits >= max(after.gpu_layers - 1, 2):
            moved.append(
                f"graph splits rose from {before.graph_splits} to {after.graph_splits}, so part of each layer, "
                "usually attention, runs on the CPU"
            )
    if moved:
        remedy = "\n".join(filter(None, (_CHECK_THE_BUILD, evidence.reference.wording.if_intended)))
        yield Finding("cpu-fallback", "; ".join(moved), remedy)
