"""Judges two llama-bench outputs, row by row."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_jetson.gates.reference import Absent, Imported, Reference, Repetitions, absent
from pytest_jetson.gates.verdict import judge
from pytest_jetson.records.board import BoardState
from pytest_jetson.records.findings import Finding
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Measurement, Observation, Result
from pytest_jetson.store.importers.llama_bench import BenchFile, Row
from pytest_jetson.store.saved import ONE_FIGURE

ONE_PROCESS = "one process a side: the interval shows its repetitions' spread, which understates that between runs"
_UNKNOWN = BoardState("unknown", "unknown", is_jetson=False)
Key = tuple[str, str]  # test and name


def compare_rows(old: BenchFile, new: BenchFile, limits: Limits) -> list[Result]:
    """Empty if the two have no row in common."""
    swept = _swept(old.rows) | _swept(new.rows)
    before, after = _grouped(old.rows, swept), _grouped(new.rows, swept)
    if not before.keys() & after.keys():
        return []
    both_terse = old.hides_defaults and new.hides_defaults
    return [judge(*_sides(key, before.get(key), after.get(key), both_terse), limits) for key in after | before]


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


def _sides(key: Key, old: list[Row] | None, new: list[Row] | None, both_terse: bool) -> tuple[Observation, Reference]:
    if not new:
        lost = Finding("inconclusive", "NEW has no such row: it is cut short, or llama-bench failed there")
        return Observation(Measurement(*key, "llama-bench", _UNKNOWN, ""), (lost,), complete=False), Absent()
    after = _measurement(key, new)
    if not old:
        return Observation(after), absent("no-baseline", "OLD has no such row")
    before = _measurement(key, old)
    if both_terse:
        defaults = dict.fromkeys((before.environment.keys() | after.environment.keys()) - {"llama.cpp"}, "default")
        before, after = (replace(side, environment=defaults | side.environment) for side in (before, after))
    found = []
    if (reason := _off_the_gpu(new[0])) and not _off_the_gpu(old[0]):
        found.append(Finding("cpu-fallback", f"OLD ran on the GPU, and in NEW {reason}"))
    observation = Observation(after, tuple(found))
    old_bytes, new_bytes = old[0].size_bytes, new[0].size_bytes
    if old_bytes and new_bytes and abs(new_bytes / old_bytes - 1) > 0.02:
        sizes = f"{old_bytes / 1e9:.2f} GB in OLD and {new_bytes / 1e9:.2f} GB in NEW"
        return observation, absent("baseline-mismatch", f"the model is another file: {sizes}")
    remarks = []
    if min(len(old), len(new)) == 1:
        remarks = [ONE_PROCESS] if old[0].deviation_tok_s and new[0].deviation_tok_s else [ONE_PROCESS, ONE_FIGURE]
    return observation, Imported(before, remarks=tuple(remarks), repetitions=(_repetitions(old), _repetitions(new)))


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


def _repetitions(rows: list[Row]) -> Repetitions:
    if not rows[0].deviation_tok_s:
        return Repetitions()
    return Repetitions(max(row.deviation_tok_s / row.tok_s for row in rows), rows[0].repetitions)


def _off_the_gpu(row: Row) -> str:
    columns = row.columns
    if columns["device"] == "none":
        return "the device column (dev) says none"
    if columns.get("GPU layers") == "0":
        return "the ngl column says 0"
    if set(columns.get("backend", "?").split(",")) <= {"CPU", "BLAS", "RPC"}:
        return f"the backend column says {columns['backend']}"
    return "the gpu_info column is empty" if columns.get("gpu_info") == "" else ""
