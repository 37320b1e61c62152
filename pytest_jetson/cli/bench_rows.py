"""Judges two llama-bench outputs, row by row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_jetson.gates.offline import ONE_FIGURE, lone_figure, offline_advice
from pytest_jetson.gates.speed import compare
from pytest_jetson.gates.statistics import CONFIDENCE, SINGLE_LOOK_CONFIDENCE, Spread, pooled_difference
from pytest_jetson.gates.verdict import judge
from pytest_jetson.records.board import BoardState
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Measurement, Result
from pytest_jetson.store.importers.llama_bench import BenchFile, Row

ONE_PROCESS = "one process a side: the interval shows its repetitions' spread, which understates that between runs"
_UNKNOWN = BoardState("unknown", "unknown", is_jetson=False)
_LEAST_DEVIATION = 0.005  # Repetitions can agree far better than processes do, and markdown rounds them.
Key = tuple[str, str]  # test and name


def compare_rows(old: BenchFile, new: BenchFile, limits: Limits) -> list[Result]:
    """Empty if the two have no row in common."""
    swept = _swept(old.rows) | _swept(new.rows)
    before, after = _grouped(old.rows, swept), _grouped(new.rows, swept)
    if not before.keys() & after.keys():
        return []
    both_terse = old.hides_defaults and new.hides_defaults
    results = [_judged(key, before.get(key), after.get(key), limits, both_terse) for key in after | before]
    if new.cut_short and before.keys() <= after.keys():
        results[-1] = replace(results[-1], remarks=(*results[-1].remarks, "NEW is cut short after this row"))
    return results


def _swept(rows: Sequence[Row]) -> set[str]:
    """The columns that tell rows of one model and workload apart, as after `-fa 0,1`."""
    first: dict[object, Row] = {}
    names = set()
    for row in rows:
        like = first.setdefault((row.model, row.workload), row).columns
        names |= {name for name in like | row.columns if like.get(name) != row.columns.get(name)}
    return names


def _grouped(rows: Sequence[Row], swept: set[str]) -> dict[Key, list[Row]]:
    """Rows that are alike come from runs appended to one file, and count as separate processes."""
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        test = " ".join([row.model, *(f"{name}={row.columns.get(name, 'default')}" for name in sorted(swept))])
        groups.setdefault((test, row.workload.default_name), []).append(row)
    return groups


def _judged(key: Key, old: list[Row] | None, new: list[Row] | None, limits: Limits, both_terse: bool) -> Result:
    if not new:
        lost = Finding("inconclusive", "NEW has no such row: it is cut short, or llama-bench failed there")
        return judge(Measurement(*key, "llama-bench", _UNKNOWN, ""), None, limits, found=[lost])
    after = _measurement(key, new)
    if not old:
        return judge(after, None, limits, found=[Finding("no-baseline", "OLD has no such row")])
    before = _measurement(key, old)
    if both_terse:
        defaults = dict.fromkeys((before.environment.keys() | after.environment.keys()) - {"llama.cpp"}, "default")
        before, after = (replace(side, environment=defaults | side.environment) for side in (before, after))
    (metric,) = after.samples
    single = min(len(old), len(new)) == 1
    spreads = _spread(old, single), _spread(new, single)
    # The usual confidence would make two runs' interval thirty deviations wide, and so decide less than one run.
    confidence = SINGLE_LOOK_CONFIDENCE if min(len(old), len(new)) <= 2 else CONFIDENCE
    difference = pooled_difference(*spreads, _LEAST_DEVIATION if single else 0, confidence)
    comparison = compare(metric, math.exp(Spread.of(before.samples[metric]).mean), difference, limits, final=True)
    found = list(_row_findings(old[0], new[0]))
    same_model = all(finding.code != "baseline-mismatch" for finding in found)
    result = judge(after, before, limits, found=found, comparisons=[comparison] * same_model)
    remarks = [ONE_PROCESS] * single + [ONE_FIGURE] * (
        single and not (old[0].deviation_tok_s and new[0].deviation_tok_s)
    )
    return replace(result, findings=tuple(map(offline_advice, result.findings)), remarks=tuple(remarks))


def _measurement(key: Key, rows: list[Row]) -> Measurement:
    workload = rows[0].workload
    metric = (
        "combined_tok_s"
        if workload.n_prompt and workload.n_gen
        else "decode_tok_s"
        if workload.n_gen
        else "prefill_tok_s"
    )
    samples = {metric: tuple(row.tok_s for row in rows)}
    # The ngl column says what was asked for, even of a build that has no GPU.
    columns = rows[0].columns | ({"GPU layers": "0"} if _off_the_gpu(rows[0]) else {})
    return Measurement(*key, "llama-bench", _UNKNOWN, "", workload=workload, samples=samples, environment=columns)


def _spread(rows: list[Row], by_repetitions: bool) -> Spread:
    between = Spread.of([row.tok_s for row in rows])
    if not by_repetitions:
        return between
    if not rows[0].deviation_tok_s:
        return lone_figure(math.exp(between.mean))
    within = max(row.deviation_tok_s / row.tok_s for row in rows)
    return Spread(between.mean, max(within, between.deviation), rows[0].repetitions)


def _row_findings(old: Row, new: Row) -> Iterator[Finding]:
    if (reason := _off_the_gpu(new)) and not _off_the_gpu(old):
        yield Finding("cpu-fallback", f"OLD ran on the GPU, and in NEW {reason}")
    if old.size_bytes and new.size_bytes and abs(new.size_bytes / old.size_bytes - 1) > 0.02:
        sizes = f"{old.size_bytes / 1e9:.2f} GB in OLD and {new.size_bytes / 1e9:.2f} GB in NEW"
        yield Finding("baseline-mismatch", f"the model is another file: {sizes}")


def _off_the_gpu(row: Row) -> str:
    columns = row.columns
    if columns["device"] == "none":
        return "the device column (dev) says none"
    if columns.get("GPU layers") == "0":
        return "the ngl column says 0"
    if set(columns.get("backend", "?").split(",")) <= {"CPU", "BLAS", "RPC"}:
        return f"the backend column says {columns['backend']}"
    return "the gpu_info column is empty" if columns.get("gpu_info") == "" else ""
