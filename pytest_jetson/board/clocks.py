"""The nodes that show the GPU's, the CPUs' and the memory's clocks and caps."""

import os
from pathlib import Path

from pytest_jetson.board.conf import is_cap
from pytest_jetson.board.identity import GPU_DEVFREQ
from pytest_jetson.board.root import Root, read_node, read_number

CPUS = "/sys/devices/system/cpu"
_BWMGR = "/sys/class/devfreq/bwmgr"
_EMC_CAPS = (f"{_BWMGR}/max_freq", "/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap")
_GPU_LOADS = (
    "/sys/devices/platform/bus@0/17000000.gpu/load",
    "/sys/devices/platform/17000000.gpu/load",
    "/sys/devices/platform/gpu.0/load",
    "/sys/devices/gpu.0/load",
)


def read_steps(path: Path | None) -> tuple[int, ...]:
    return tuple(sorted(int(word) for word in (read_node(path) or "").split() if word.isdecimal()))


class Clocks:
    def __init__(self, root: Root) -> None:
        # By name: a glob for "gpu" would also find Thor's video engine.
        folders = [f"/sys/class/devfreq/{name}" for name in GPU_DEVFREQ]
        gpu = next(filter(root.exists, folders), folders[0])
        self.gpu_cap = root.first(f"{gpu}/max_freq")
        self.gpu_steps = root.first(f"{gpu}/available_frequencies")
        self.emc_cap = root.first(*_EMC_CAPS)
        self.emc_steps = root.first(f"{_BWMGR}/available_frequencies")
        self._gpu_floor = root.first(f"{gpu}/min_freq")
        self._gpu_now = root.first(f"{gpu}/cur_freq")
        self._gpu_load = root.first(f"{gpu}/device/load", *_GPU_LOADS)
        self._emc_now = root.first(f"{_BWMGR}/cur_freq", "/sys/kernel/debug/bpmp/debug/clk/emc/rate")
        # Cores of one cluster share a folder, and an offline core's cannot be read.
        policies = (os.path.realpath(root.path(f"{cpu}/cpufreq")) for cpu in root.children(CPUS, "cpu[0-9]*"))
        self._policies = [path for path in dict.fromkeys(policies) if read_number(f"{path}/scaling_max_freq")]

    def caps_hz(self) -> dict[str, int]:
        cpu_khz = min(filter(None, (read_number(f"{path}/scaling_max_freq") for path in self._policies)), default=0)
        caps = {"GPU": read_number(self.gpu_cap), "CPU": cpu_khz * 1000, "EMC": read_number(self.emc_cap)}
        return {clock: hz for clock, hz in caps.items() if hz and is_cap(hz)}

    def locked(self) -> bool | None:
        """Whether jetson_clocks has raised the floors to the caps. Some modes cap the GPU at its floor anyway."""
        pairs = [(read_number(self._gpu_floor), read_number(self.gpu_cap))]
        pairs += [
            (read_number(f"{p}/scaling_min_freq"), read_number(f"{p}/scaling_max_freq")) for p in self._policies[:1]
        ]
        known = [floor >= cap for floor, cap in pairs if floor is not None and cap]
        return all(known) if known else None

    def gpu_load(self) -> float | None:
        load = read_number(self._gpu_load)
        return None if load is None else load / 1000

    def gpu_hz(self) -> int | None:
        return read_number(self._gpu_now)

    def emc_hz(self) -> int | None:
        return read_number(self._emc_now)

    def cpu_hz(self) -> int | None:
        readings = filter(None, (read_number(f"{path}/scaling_cur_freq") for path in self._policies))
        return max((khz * 1000 for khz in readings), default=None)
