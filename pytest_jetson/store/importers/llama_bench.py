"""Reads llama-bench's json, jsonl, csv and markdown as people keep them: with stderr, cut short, or re-saved."""

import csv
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_jetson.errors import JetsonError, naming
from pytest_jetson.workloads.phases import Phases

# Markdown's short headings, and names that changed, under the names that our own records use.
_RENAMED = {
    "dev": "device",
    "devices": "device",
    "ngl": "GPU layers",
    "n_gpu_layers": "GPU layers",
    "backends": "backend",
    "build_commit": "llama.cpp",
    "cpu_info": "processor",
    "model_type": "model",
    "threads": "n_threads",
    "fa": "flash_attn",
    "mmap": "use_mmap",
    "nkvo": "no_kv_offload",
    "sm": "split_mode",
}
_NO_SETTINGS = re.compile(
    r"$|n_(prompt|gen|depth)$|(avg|stddev|samples)_|test|t/s|size|params|model_(size|n_params)|build_number"
)
_TEST = re.compile(r"(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: *@ *d(\d+))?")
_SPEED = re.compile(r"(\d+(?:[.,]\d+)?)[^\d.,]+(\d+(?:[.,]\d+)?)")
_MARKDOWN_SIZE = {"MiB": 2**20, "GiB": 2**30, "M": 10**6, "B": 10**9}
_DEFAULT_REPETITIONS = 5


@dataclass(frozen=True)
class Row:
    model: str  # architecture, quantisation and parameter count, as every build and format gives them
    size_bytes: float | None
    workload: Phases
    tok_s: float
    deviation_tok_s: float
    repetitions: int
    columns: dict[str, str]  # settings and build


@dataclass(frozen=True)
class BenchFile:
    rows: tuple[Row, ...]
    cut_short: bool
    hides_defaults: bool = False  # Markdown shows a setting only if it was changed.


def parse_llama_bench(text: str) -> BenchFile | None:
    """None if the text holds none of its formats."""
    if re.search(r'\{\s*"build_commit"|"avg_ts"\s*:', text):
        return _from_json(text)
    lines = text.splitlines()
    if any("avg_ts" in line for line in lines):
        return _from_csv(lines)
    return _from_markdown(lines) if any("t/s" in line and "|" in line for line in lines) else None


def _from_json(text: str) -> BenchFile:
    rows = []
    for start in re.finditer(r'\{\s*"', text):
        try:
            fields = json.JSONDecoder().raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            continue
        if "avg_ts" in fields:
            with naming(f"line {text.count(chr(10), 0, start.start()) + 1}"):
                rows.append(_machine_row(fields))
    unclosed = re.search(r"^\[\s*$", text, re.M) and not re.search(r"^\s*\]\s*$|\}\s*\]", text, re.M)
    return BenchFile(tuple(rows), bool(unclosed) or text.count('"build_commit"') > len(rows))


def _from_csv(lines: list[str]) -> BenchFile:
    rows, cut_short, names, delimiter = [], False, list[str](), ","
    for number, line in enumerate(lines, 1):
        if "avg_ts" in line:
            delimiter = max(",;\t", key=line.count)
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
        except csv.Error as error:
            raise JetsonError(f"line {number}: {error}") from None
        if "avg_ts" in cells:
            names = cells
        elif names and sum(map(bool, cells)) > 4 and not re.match(r"\s*(\w+|Device \d+): |\d+\.\d+\.\d+", line):
            fields = dict(zip(names, cells, strict=False))
            if not fields.get("stddev_ts") or line.count('"') % 2:
                cut_short = True
                continue
            with naming(f"line {number}"):
                rows.append(_machine_row(fields))
    return BenchFile(tuple(rows), cut_short)


def _machine_row(fields: Mapping[str, Any]) -> Row:
    def number(name: str, default: float | None = None) -> float:
        if default is not None and fields.get(name, "") == "":
            return default
        return _number(name, fields.get(name))

    workload = Phases(int(number("n_prompt")), int(number("n_gen")), int(number("n_depth", 0)))
    tok_s, avg_ns = number("avg_ts"), number("avg_ns", 0)
    # A spreadsheet in another locale reads 177.866833 as 177866833, and the row's own time gives that away.
    if avg_ns and not 0.3 < tok_s * avg_ns / 1e9 / max(workload.n_prompt + workload.n_gen, 1) < 3:
        raise JetsonError(
            f"avg_ts {fields['avg_ts']} does not agree with avg_ns {fields['avg_ns']}. "
            "If a spreadsheet has changed the numbers, use the file that llama-bench wrote"
        )
    samples = fields.get("samples_ts")
    repetitions = len(samples) if isinstance(samples, list) and samples else _DEFAULT_REPETITIONS
    sizes = number("model_size", 0), number("model_n_params", 0)
    return _row(fields, workload, sizes, tok_s, number("stddev_ts"), repetitions)


def _from_markdown(lines: list[str]) -> BenchFile:
    rows: list[Row] = []
    names: list[str] = []
    cut_short, without_build = False, 0
    for number, line in enumerate(lines, 1):
        cells = [cell.strip(" \t*`") for cell in line.strip().lstrip("> ").strip("|").split("|")]
        if build := re.match(r"\W*build: (\w+)", line):
            for row in rows[without_build:]:
                row.columns["llama.cpp"] = build[1]
            without_build = len(rows)
        elif "t/s" in cells and "test" in cells:
            names = cells
        elif names and "|" in line and re.match(r"[\s>]*\|", line) and re.search(r"\w", line):
            fields = dict(zip(names, cells, strict=False))
            if len(cells) != len(names) or not line.rstrip().endswith("|"):
                cut_short = True
                continue
            with naming(f"line {number}"):
                rows.append(_markdown_row(fields))
    return BenchFile(tuple(rows), cut_short, hides_defaults=True)


def _markdown_row(fields: Mapping[str, str]) -> Row:
    test, speed = _TEST.fullmatch(fields["test"]), _SPEED.fullmatch(fields["t/s"])
    if not test or not speed:
        raise JetsonError(
            f"expected a test and a speed such as tg128 and 26.77 ± 0.09, got {fields['test']!r} and {fields['t/s']!r}"
        )

    def size(name: str) -> float:
        value, _, unit = fields.get(name, "").partition(" ")
        return _number(name, value) * _MARKDOWN_SIZE[unit] if unit in _MARKDOWN_SIZE else 0

    n_prompt, n_gen, n_depth = (int(count or 0) for count in test.groups())
    tok_s, deviation = (_number("t/s", text) for text in speed.groups())
    workload = Phases(n_prompt, n_gen, n_depth)
    return _row(fields, workload, (size("size"), size("params")), tok_s, deviation, _DEFAULT_REPETITIONS)


def _row(
    fields: Mapping[str, Any],
    workload: Phases,
    sizes: tuple[float, float],
    tok_s: float,
    deviation: float,
    count: int,
) -> Row:
    if tok_s == 0:
        raise JetsonError("the row has no speed")
    columns = {
        _RENAMED.get(name, name): _setting(value) for name, value in fields.items() if not _NO_SETTINGS.match(name)
    }
    if columns.get("GPU layers") in ("-1", "99", "999"):
        columns["GPU layers"] = "all"
    size_bytes, parameters = sizes
    # Builds disagree on the size in a model's label, such as "1B" or "?B".
    words = [word for word in columns.pop("model", "model").split() if not re.fullmatch(r"[\d.?xA-Z]*[\d?][BM]", word)]
    counted = f"{parameters / 1e9:.2f}B" if parameters >= 1e9 else f"{parameters / 1e6:.0f}M"
    model = " ".join([*words[:1], *[counted] * bool(parameters), *words[1:]])
    return Row(model, size_bytes or None, workload, tok_s, deviation, count, {"device": "auto"} | columns)


def _setting(value: object) -> str:
    """One spelling for false, FALSE, 0, 0.00 and 0,00."""
    text = {"true": "1", "false": "0"}.get(str(value).lower(), str(value))
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", text)


def _number(name: str, value: object) -> float:
    text = re.sub(r"[\s']", "", str(value))
    if re.fullmatch(r"\d{1,3}([.,])\d{3}(\1\d{3})+", text) or re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(text.lstrip("0123456789")[0], "")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e18:
        raise JetsonError(f"expected a number for {name}, got {value!r}")
    return number
