"""Merge run records into one report or export.

A record that cannot be read is named in the report, which is still written, and the exit status is 2.
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from pytest_jetson.atomic import write_output
from pytest_jetson.errors import JetsonError
from pytest_jetson.report import exports
from pytest_jetson.report.html import render_html
from pytest_jetson.report.markdown import headline, render_markdown
from pytest_jetson.report.merge import Merged, merge
from pytest_jetson.store.runs import read_run

_TWO_FILES = "github-action-benchmark"
_FORMATS: dict[str, Callable[[Merged], str]] = {
    "html": render_html,
    "markdown": render_markdown,
    "csv": lambda merged: exports.render_csv(merged.results),
    "bencher": lambda merged: json.dumps(exports.bencher(merged.results), indent=2) + "\n",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("records", metavar="RECORD", type=Path, nargs="+", help="a run record, or a folder of them")
    parser.add_argument("--format", choices=[*_FORMATS, _TWO_FILES], default="html", help="(html)")
    parser.add_argument("--output", metavar="PATH", type=Path, help=f"(standard output); {_TWO_FILES} needs a folder")
    parser.add_argument(
        "--expect", metavar="BOARD[,BOARD...]", action="append", default=[], help="boards that must have a record"
    )
    parser.add_argument("--check", action="store_true", help="exit 1 if anything in the report is red")


def run(arguments: Namespace) -> int:
    paths = [
        path for given in arguments.records for path in (sorted(given.rglob("*.json")) if given.is_dir() else [given])
    ]
    expected = [board.strip() for text in arguments.expect for board in text.split(",") if board.strip()]
    runs, unread = [], []
    for path in {path.resolve(): path for path in paths}.values():
        try:
            runs.append(read_run(path))
        except JetsonError as error:
            unread.append(str(error))
    if not runs and not expected:
        raise JetsonError("\n".join(unread) or f"there is no run record in {', '.join(map(str, arguments.records))}")
    merged = merge(runs, expected, unread)
    for path, text in _files(merged, arguments.format, arguments.output).items():
        if path is None:
            sys.stdout.write(text)
            continue
        if path.resolve() in map(Path.resolve, paths):
            raise JetsonError(f"--output={path} would overwrite a run record")
        try:
            write_output(path, text)
        except OSError as error:
            raise JetsonError(f"cannot write {path}: {error.strerror}") from None
        print(f"wrote {path}")
    print(
        *unread,
        *merged.notes,
        f"{'FAILED' if merged.failed else 'passed'}: {headline(merged)}",
        sep="\n",
        file=sys.stderr,
    )
    return 2 if unread else int(arguments.check and merged.failed)


def _files(merged: Merged, form: str, output: Path | None) -> dict[Path | None, str]:
    if form != _TWO_FILES:
        return {output: _FORMATS[form](merged)}
    if output is None:
        raise JetsonError(f"{_TWO_FILES} takes one file for each direction. Name a folder for them with --output")
    return {
        output / name: json.dumps(exports.github_action_benchmark(merged.results, bigger), indent=2) + "\n"
        for name, bigger in (("bigger-is-better.json", True), ("smaller-is-better.json", False))
    }
