"""A report in GitHub's Markdown, and the step summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pytest_jetson.records.units import MIB, counted
from pytest_jetson.report import formatting
from pytest_jetson.report.failure import explain
from pytest_jetson.report.fleet import fleet
from pytest_jetson.report.merge import Merged
from pytest_jetson.report.sweep import sweep_series

_CUT = "\n\nThe rest is left out, as GitHub shows at most 1 MiB. The run record has it all.\n"


def headline(merged: Merged) -> str:
    failed = sum(result.failed for result in merged.results)
    ungated = sum(result.baseline in ("recorded", "updated") for result in merged.results)
    parts = [f"{failed} of {counted(len(merged.results), 'result')} failed" if merged.results else "no results"]
    parts += [f"{ungated} recorded, not gated"] * bool(ungated)
    parts += [f"{counted(len(merged.missing), 'board')} missing"] * bool(merged.missing)
    parts += [counted(len(merged.problems), "other problem")] * bool(merged.problems)
    if superseded := merged.superseded:
        parts.append(f"{len(superseded)} superseded by later runs, {sum(r.failed for r in superseded)} of them red")
    return "; ".join(parts)


def render_markdown(merged: Merged) -> str:
    return "\n\n".join(_blocks(merged)) + "\n"


def append_step_summary(path: Path, merged: Merged) -> None:
    """GitHub drops a summary above 1 MiB, counting what other tools have written."""
    room = MIB - (path.stat().st_size if path.exists() else 0) - len(_CUT) - 2
    text = b""
    for block in _blocks(merged):
        data = b"\n" + block.encode(errors="backslashreplace") + b"\n"
        if len(text) + len(data) > room:
            text += _CUT.encode() if room >= 0 else b""
            break
        text += data
    with path.open("ab") as file:
        file.write(text)


def _blocks(merged: Merged) -> Iterator[str]:
    yield f"## pytest-jetson: {'FAILED' if merged.failed else 'passed'}"
    yield headline(merged) + "."
    if any(result.simulated for result in merged.results):
        yield f"> {formatting.SIMULATED}"
    yield from (f"- {_text(problem)}" for problem in (*merged.problems, *merged.notes))
    if grid := fleet(merged):
        rows = ([board, *(f"{'❌ ' * s.failed}{s.text}" for s in squares)] for board, squares in grid.rows.items())
        yield _table(["board", *grid.modes], rows)
    for result in sorted(merged.results, key=lambda result: not result.failed):
        if result.findings or result.error:
            text = "\n".join(filter(None, [result.error, explain(result)]))
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            yield f"### {'❌ ' * result.failed}{_text(formatting.title(result))}\n\n{fence}text\n{text}\n{fence}"
    if merged.results:
        headings, *figures = formatting.table(merged.results)
        yield "### Figures (speeds in tok/s)"
        yield _table(
            ["test", "board", "mode", "verdict", *headings],
            (
                [formatting.title(r), r.board_title, formatting.mode_title(r), formatting.verdict(r), *row]
                for r, row in zip(merged.results, figures, strict=True)
            ),
        )
    yield from (f"- {_text(formatting.title(r))}: {text}" for r in merged.results if (text := formatting.latencies(r)))
    if series := [one for one in sweep_series(merged.results) if len(one.modes) > 1]:
        yield "### Modes"
        yield _table(
            ["board", "model", "fastest", "most efficient", "decode speed-up"],
            (
                [
                    s.board,
                    s.model,
                    s.fastest,
                    s.most_efficient,
                    ", ".join(f"{r.faster}/{r.slower} {r.median:.2f}x" for r in s.ratios),
                ]
                for s in series
            ),
        )


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[*map(_text, headings)], ["---"] * len(headings), *([*map(_text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Text that no renderer takes for markup. An underscore inside a word is none."""
    flat = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", flat)
