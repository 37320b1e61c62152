"""The summary at the end of a run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_jetson.records.results import Result
from pytest_jetson.report import formatting


class Line(NamedTuple):
    text: str
    colour: str = ""


def summary(results: Sequence[Result]) -> Iterator[Line]:
    places: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        places[result.board_title, formatting.mode_title(result)].append(result)
    for (board, mode), here in places.items():
        if board != "unknown":
            yield Line(f"{board}, mode {mode}{_setting(here)}", "bold")
        yield from _table(here)
    if any(result.simulated for result in results):
        yield Line(formatting.SIMULATED, "yellow")


def _setting(results: Sequence[Result]) -> str:
    measured = [result.measurement for result in results if result.measurement]
    builds = dict.fromkeys(
        filter(None, (formatting.build(m.environment) for m in measured if "n_ctx" in m.environment))
    )
    return "".join(f", {part}" for part in [*(formatting.bandwidth(m.board) for m in measured[:1]), *builds])


def _table(results: Sequence[Result]) -> Iterator[Line]:
    rows = formatting.table(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    verdicts = ["verdict", *map(formatting.verdict, results)]
    width = min(max(map(len, verdicts)), 18)

    def line(index: int, name: str) -> str:
        cells = (cell.rjust(size) for cell, size in zip(rows[index], widths, strict=True))
        return "  ".join([*cells, verdicts[index].ljust(width), name])

    yield Line(line(0, "test (speeds in tok/s)" if widths else "test"))
    for index, result in enumerate(results, 1):
        yield Line(line(index, formatting.title(result)), "red" if result.failed else "")
        if latencies := formatting.latencies(result):
            yield Line(f"    {latencies}")
        for finding in result.findings:
            if not finding.fails:
                remedy = f"; {finding.remedy}" if finding.remedy and not finding.waived else ""
                yield Line(f"    {finding.code}{' (waived)' * finding.waived}: {finding.message}{remedy}", "yellow")
        yield from (Line(f"    {remark}") for remark in result.remarks)
