"""Judge a tegrastats log for throttling and memory pressure.

Exits 1 if it finds a regression.
"""

import io
import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pytest_jetson.board.accumulator import TelemetryAccumulator
from pytest_jetson.board.modules import MODULES
from pytest_jetson.board.tegrastats import parse_line
from pytest_jetson.cli.arguments import add_json, add_limits, limits_of, print_json
from pytest_jetson.errors import JetsonError
from pytest_jetson.gates.memory import pressure_findings
from pytest_jetson.gates.throttling import throttling_findings
from pytest_jetson.records.findings import apply_waivers
from pytest_jetson.records.units import MIB
from pytest_jetson.store import wire
from pytest_jetson.store.codec import to_plain

_LONGEST_LINE = 1 << 16
_TRIPS_C = {module.family: module.trip_c for module in reversed(MODULES.values())}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("log", metavar="TEGRASTATS_LOG", help="a file, or - for standard input")
    parser.add_argument("--trip", metavar="CELSIUS", type=float, help="where the board cuts clocks (99; on Thor 109)")
    add_limits(parser, ["min_headroom", "waive"])
    add_json(parser)


def run(arguments: Namespace) -> int:
    limits = limits_of(arguments)
    tally, skipped, total_bytes, is_thor = TelemetryAccumulator(), 0, 0, False
    with (
        open(sys.stdin.fileno(), "rb", closefd=False)
        if arguments.log == "-"
        else Path(arguments.log).open("rb") as file
    ):
        text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")
        # Logs without timestamps are taken to have tegrastats' default interval of a second.
        for second, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), "")):
            if sample := parse_line(line.replace("\xa0", " "), second):
                tally.add(sample)
                total_bytes = total_bytes or sample.total_bytes or 0
                is_thor = is_thor or "soc012@" in line
            elif line.strip():
                skipped += 1
    seen = tally.summary()
    if seen.lowest_available_bytes is None:
        raise JetsonError(f"{arguments.log} has no line of tegrastats. One holds `RAM .../...MB (lfb ...) CPU [...]`")
    trip_c = arguments.trip or _TRIPS_C["thor" if is_thor else "orin"]
    found = [*throttling_findings(seen, trip_c), *pressure_findings(seen, seen.lowest_available_bytes, limits)]
    findings = apply_waivers(found, limits.waive)
    figures: dict[str, object] = {
        "samples": seen.samples,
        "skipped_lines": skipped,
        "peak_ram_mib": (total_bytes - seen.lowest_available_bytes) // MIB,
        "peak_temp_c": seen.peak_temp_c,
        "swap_growth_mib": None if seen.swap_growth_bytes is None else seen.swap_growth_bytes // MIB,
        "held_gpu_mhz": seen.held_gpu_hz and seen.held_gpu_hz // 10**6,
    }
    if arguments.json:
        print_json(figures | {"findings": to_plain(findings, list[wire.Finding])})
    else:
        print(*(f"{name:<16} {value}" for name, value in figures.items() if value is not None), sep="\n")
        if seen.held_gpu_hz is None:
            print("no GPU clock under sustained load here (only root's logs have it), so throttling shows only as heat")
        lines = [f"{f.code}{' (waived)' * f.waived}: {f.message}\n  next     {f.remedy}" for f in findings]
        print(*lines or ["no findings"], sep="\n")
    return int(any(finding.fails for finding in findings))
