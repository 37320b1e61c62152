"""What a run leaves behind: its reports, and its section of the terminal summary."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_jetson.atomic import write_output
from pytest_jetson.errors import JetsonError
from pytest_jetson.plugin.config import RunConfig
from pytest_jetson.plugin.recorder import RunRecorder
from pytest_jetson.records.results import Result, RunRecord
from pytest_jetson.records.units import counted
from pytest_jetson.report.markdown import append_step_summary
from pytest_jetson.report.merge import merge
from pytest_jetson.report.terminal import Line, summary
from pytest_jetson.store.runs import RunWriter


def write_reports(choices: RunConfig, ledger: RunRecorder) -> list[Line]:
    lines = []
    if choices.html:
        from pytest_jetson.report.html import render_html

        try:
            write_output(choices.html, render_html(merge([ledger.run])))
            lines.append(Line(f"report: {choices.html}"))
        except OSError as error:
            ledger.problem(f"cannot write the report {choices.html}: {error.strerror}")
    if (step_summary := os.environ.get("GITHUB_STEP_SUMMARY")) and (ledger.run.results or ledger.problems):
        try:
            append_step_summary(Path(step_summary), merge([ledger.run]))
        except OSError as error:
            lines.append(Line(f"cannot write the step summary {step_summary}: {error.strerror}", "yellow"))
    ledger.write()
    return [*lines, *[Line(f"run record: {choices.json}")] * bool(choices.json)]


def rescue(unwritten: Sequence[Result]) -> list[Line]:
    """Keep good measurements that the baselines folder refused."""
    if not unwritten:
        return []
    try:
        path = Path(tempfile.mkdtemp(prefix="pytest-jetson-")) / "unsaved.json"
        RunWriter(path).write(RunRecord(tuple(unwritten)))
    except (OSError, JetsonError) as error:
        return [Line(f"the unsaved measurements could not be kept elsewhere either: {error}", "red")]
    return [Line(f"the measurements are kept. Once there is room, run: pytest-jetson accept {path}", "yellow")]


def print_summary(terminal: Any, run: RunRecord, closing: Sequence[Line]) -> None:
    lines = list(summary(run.results))
    if written := sum(result.baseline in ("recorded", "updated") for result in run.results):
        text = f"{counted(written, 'measurement')} recorded, not gated"
        loud = f"WARNING: {text}. A CI run that records its own baselines cannot see a regression: commit them"
        lines.append(Line(loud, "red") if os.environ.get("CI") else Line(text, "yellow"))
    if run.pending:
        lines.append(
            Line(f"{counted(len(run.pending), 'test')} not run; --jetson-resume finishes a recorded run", "yellow")
        )
    lines += [*closing, *(Line(f"FAILED: {problem}", "red") for problem in run.problems)]
    if lines:
        terminal.section("jetson")
    for line in lines:
        terminal.write_line(line.text, **({line.colour: True} if line.colour else {}))
