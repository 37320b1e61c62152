"""Reads everything that sysfs and /proc show, as one sample."""

import time

from pytest_jetson.board.clocks import Clocks
from pytest_jetson.board.conf import parse_status
from pytest_jetson.board.memory import Memory
from pytest_jetson.board.power import Power
from pytest_jetson.board.root import Root, read_node
from pytest_jetson.board.thermal import Thermal
from pytest_jetson.records.telemetry import Sample

STATUS = "/var/lib/nvpmodel/status"


class Sensors:
    """Finds the nodes once. Make a new one after a change of mode, which can bring cores online."""

    def __init__(self, root: Root, is_jetson: bool) -> None:
        self.clocks = Clocks(root)
        self.memory = Memory(root)
        self.power = Power(root)
        self.thermal = Thermal(root)
        self._status = str(root.path(STATUS))
        self._is_jetson = is_jetson

    def sample(self) -> Sample:
        rails_w = self.power.rails_w()
        time_s = time.monotonic()
        memory = self.memory.read()
        has_swap = "SwapTotal" in memory and "SwapFree" in memory
        return Sample(
            time_s=time_s,
            available_bytes=memory.get("MemAvailable"),
            total_bytes=memory.get("MemTotal"),
            free_bytes=memory.get("MemFree"),
            cma_free_bytes=memory.get("CmaFree"),
            swap_used_bytes=memory["SwapTotal"] - memory["SwapFree"] if has_swap else None,
            swapped_in_bytes=self.memory.swapped_in_bytes() if memory.get("SwapTotal") else None,
            temp_c=self.thermal.hottest_c(),
            gpu_load=self.clocks.gpu_load(),
            gpu_hz=self.clocks.gpu_hz(),
            cpu_hz=self.clocks.cpu_hz(),
            emc_hz=self.clocks.emc_hz(),
            # Other machines move their caps as they please, and have no mode to hold them to.
            caps_hz=self.clocks.caps_hz() if self._is_jetson else {},
            locked=self.clocks.locked() if self._is_jetson else None,
            mode_id=parse_status(read_node(self._status) or ""),
            cooling=self.thermal.cutting(),
            over_current_count=self.power.over_current_count(),
            rails_w=rails_w,
        )
