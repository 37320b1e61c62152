"""A board in one power mode."""

import re
from dataclasses import dataclass, field

# Measured clocks sit up to 2% below nominal on healthy boards, and caps are rounded to a step.
CLOCK_SLACK = 0.03
NEAR_TRIP_C = 10.0


def mode_key(name: str) -> str:
    """One spelling for `25w`, `25 W` and `MODE_25W`."""
    return re.sub(r"[\s_-]+", "", re.sub(r"^\s*MODE[\s_-]*(?=.)", "", name.upper()))


@dataclass(frozen=True)
class BoardState:
    module: str
    mode: str
    is_jetson: bool
    simulated: bool = False
    label: str | None = None
    mode_id: int | None = None
    locked: bool = False
    bandwidth_gb_s: float | None = None
    bandwidth_source: str = ""  # live, assumed, measured or given
    caps_hz: dict[str, int] = field(default_factory=dict)  # GPU, CPU and EMC
    cuda_cores: int | None = None
    trip_c: float | None = None
    cpu_cache_bytes: int | None = None
    card_swap: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.label or self.module
