"""Names the class of a failed load and its likely causes, from llama.cpp's log and the board's state."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_jetson.engines.llama_cpp.log import ran_out_of_memory
from pytest_jetson.measure.preflight import HEADLESS
from pytest_jetson.records.units import GIB, format_bytes


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    causes: tuple[str, ...]


def diagnose(log: str, l4t: str | None, meminfo: Mapping[str, int], use_mmap: bool) -> Diagnosis | None:
    # NvMap's line also appears in loads that succeed, so a definite cause goes before it.
    newer = "use a newer llama.cpp, or the fork that made the file"
    if found := re.search(r"unknown model architecture: '([^']*)'", log):
        return Diagnosis(f"unknown architecture '{found[1]}'", (f"this build predates it: {newer}",))
    if found := re.search(r"invalid ggml type (\d+)|unknown type (\w+)", log):
        causes = (f"this build lacks that quantisation: {newer}", "the file is damaged")
        return Diagnosis(f"unknown tensor type {found[1] or found[2]}", causes)
    if re.search(r"No module named '?llama_cpp", log):
        return Diagnosis("no bindings", ("install llama-cpp-python for that interpreter",))
    wanted = re.findall(r"allocating ([\d.]+ MiB) on device", log)
    size = f" while allocating {wanted[-1]}" if wanted else ""
    smaller = f"memory is really short: use a smaller n_ctx, or {HEADLESS}"
    if re.search(r"NvMapMem\w+: \d+ error 12", log):
        return Diagnosis(f"NvMap error 12{size}", (*_nvmap_causes(l4t, meminfo, use_mmap), smaller))
    if re.search(r"(cudaMalloc failed|CUDA error): out of memory", log):
        allocator = "the build's allocator asks for more than the budget: try another build"
        return Diagnosis(f"CUDA out of memory{size}", (smaller, "another program holds GPU memory", allocator))
    if ran_out_of_memory(log):
        return Diagnosis("out of memory", (smaller, "a ulimit or a container's limit is in the way"))
    return None


def _nvmap_causes(l4t: str | None, meminfo: Mapping[str, int], use_mmap: bool) -> list[str]:
    causes = []
    if l4t == "36.4.7":
        causes.append("L4T 36.4.7 is known to refuse large allocations, and 36.5 mostly mends that")
    cached = meminfo.get("MemAvailable", 0) - meminfo.get("MemFree", 0)
    amount = f"{format_bytes(cached)} of what is available" if cached > GIB // 2 else "memory that counts as available"
    causes.append(f"the page cache holds {amount}: run `sync; sudo sysctl vm.drop_caches=3`")
    if use_mmap:
        causes.append("mapping the file holds the weights twice: pass use_mmap=False")
    causes.append("memory is fragmented: reboot")
    return causes
