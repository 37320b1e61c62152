"""Temperatures, the cooling devices that cut clocks, and the trip point at which they do."""

import re

from pytest_jetson.board.root import Root, read_number

_THERMAL = "/sys/class/thermal"
# Fans and hot-surface-alert are cooling devices too, and slow nothing.
_CUTS_CLOCKS = re.compile(r"cpufreq|devfreq|-throttle-alert$")


def is_reading(zone: str, temp_c: float) -> bool:
    """A powered-down zone can read -256 C, and PMIC is a constant."""
    return temp_c > -100 and not zone.startswith("PMIC")


class Thermal:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._zones = root.children(_THERMAL, "thermal_zone*")
        self._temps = [(root.read(f"{zone}/type") or "", str(root.path(f"{zone}/temp"))) for zone in self._zones]
        kinds = {device: root.read(f"{device}/type") or "" for device in root.children(_THERMAL, "cooling_device*")}
        self._cutters = [
            (kind, str(root.path(f"{device}/cur_state"))) for device, kind in kinds.items() if _CUTS_CLOCKS.search(kind)
        ]

    @property
    def has_cooling_devices(self) -> bool:
        return bool(self._cutters)

    def hottest_c(self) -> float | None:
        readings = ((zone, read_number(path)) for zone, path in self._temps)
        return max((t / 1000 for zone, t in readings if t is not None and is_reading(zone, t / 1000)), default=None)

    def cutting(self) -> tuple[str, ...]:
        return tuple(kind for kind, path in self._cutters if read_number(path))

    def trip_c(self) -> float | None:
        """The lowest trip that a clock-cutting device hangs on. Its type does not tell: 70 C is passive too."""
        trips = []
        for zone in self._zones:
            for link in self._root.children(zone, "cdev*_trip_point"):
                if _CUTS_CLOCKS.search(self._root.read(f"{link.removesuffix('_trip_point')}/type") or ""):
                    trips.append(read_number(self._root.path(f"{zone}/trip_point_{self._root.read(link)}_temp")))
        return min((trip / 1000 for trip in trips if trip and trip > 0), default=None)
