"""Format 1 of baselines and run records: which keys a file has, and what each may hold.

Each class mirrors a record, attribute for attribute. To rename an attribute, rename it here too and keep its key
with `field(name="old_key")`. A new key needs a default, and a line in schema.json.
"""

from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert, field

from pytest_jetson.errors import JetsonError
from pytest_jetson.records.findings import FINDINGS, Origin
from pytest_jetson.store.migration import origin_of

FORMAT = 1
MOST_RESULTS = 50_000

# JSON's 1e999 reads as infinity, which these bounds keep out.
Number = Annotated[float, Meta(ge=-1e18, le=1e18)]
Positive = Annotated[float, Meta(ge=1e-15, le=1e15)]
Count = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Column = tuple[Number | None, ...]
_ALL_POSITIVE = dict[str, Annotated[tuple[Positive, ...], Meta(min_length=1)]]
_RATES_AND_TIMES = ("_tok_s", "_ms", "_mj", "_mj_per_token", "load_s")  # Their logarithms are taken.


class Board(Struct, kw_only=True):
    module: str
    mode: str
    is_jetson: bool
    simulated: bool = False
    label: str | None = None
    mode_id: Count | None = None
    locked: bool = False
    bandwidth_gb_s: Positive | None = None
    bandwidth_source: str = ""
    caps_hz: dict[str, Count] = {}
    cuda_cores: Count | None = None
    trip_c: Number | None = None
    cpu_cache_bytes: Count | None = None
    card_swap: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    half_locked: bool | None = None
    emc_pinned: bool = False
    least_loaded_emc_hz: Count | None = None
    zone_trips_c: dict[str, Number] = {}


class Model(Struct, kw_only=True):
    name: str
    sha256: str
    bytes_per_token: Annotated[int, Meta(ge=1, le=2**63 - 1)]
    active_parameters: Count
    has_experts: bool = False
    draft_sha256: str | None = None
    projector_sha256: str | None = None


class Settings(Struct, kw_only=True):
    n_ctx: Count
    n_gpu_layers: Count
    n_batch: Count = 2048
    n_ubatch: Count = 512
    n_threads: Count | None = None
    flash_attn: bool = True
    type_k: str = "f16"
    type_v: str = "f16"
    use_mmap: bool = True
    engine_args: tuple[str, ...] = ()


class Workload(Struct, kw_only=True):
    method: str
    n_prompt: Count = 0
    n_gen: Count = 0
    n_depth: Count = 0
    repetitions: Count = 1
    duration_s: Number | None = None
    figure: str | None = None
    better: str | None = None
    tolerance: Annotated[float, Meta(ge=0, lt=1)] | None = None
    concurrency: Count = 1
    prompts_digest: str | None = None
    prompt_cache: bool = False


class Load(Struct, kw_only=True):
    gpu_layers: Count = 0
    total_layers: Count | None = None
    weights_bytes: Count | None = None
    mapped_bytes: Count = 0
    kv_bytes: Count | None = None
    kv_gpu_share: Number | None = None
    compute_bytes: Count | None = None
    graph_splits: Count | None = None
    prefill_splits: Count | None = None
    attention_layers: Count | None = None
    attention_on_cpu: bool = False
    experts_on_cpu: bool = False
    speculates: bool = False
    device: str | None = None


class Budget(Struct, kw_only=True):
    weights_bytes: Count
    kv_bytes: Count
    compute_bytes: Count
    runtime_bytes: Count
    source: str
    draft_bytes: Count = 0
    projector_bytes: Count = 0


class Timeline(Struct, kw_only=True):
    time_s: tuple[Number, ...] = ()
    phase: tuple[str, ...] = ()
    gpu_mhz: Column = ()
    cpu_mhz: Column = ()
    emc_mhz: Column = ()
    temp_c: Column = ()
    power_w: Column = ()


class Telemetry(Struct, kw_only=True):
    samples: Count = 0
    duration_s: Number = 0.0
    lowest_available_bytes: Count | None = None
    lowest_free_bytes: Count | None = None
    lowest_cma_free_bytes: Count | None = None
    swap_growth_bytes: Count | None = None
    swapped_in_bytes: Count | None = None
    peak_temp_c: Number | None = None
    cooling: dict[str, str] = {}
    lowered_caps_hz: dict[str, Count] = {}
    mode_changes: tuple[str, ...] = ()
    held_gpu_hz: Count | None = None
    gpu_fall_hz: tuple[Count, Count] | None = None
    over_current_events: Count | None = None
    has_power: bool = False
    timeline: Timeline | None = None
    held_emc_hz: Count | None = None
    slowest_emc_hz: Count | None = None
    slow_cpu_hz: tuple[Count, Count] | None = None
    zone_peaks_c: dict[str, Number] = {}
    hidden_pool_bytes: Count | None = None


class Prediction(Struct, kw_only=True):
    tokens: Annotated[tuple[Count, ...], Meta(min_length=1)]
    logprobs: Annotated[tuple[float, ...], Meta(min_length=1)]


class FirstBaseline(Struct, kw_only=True):
    measured_at: str
    figures: dict[str, Positive]


class Measurement(Struct, kw_only=True):
    test: str
    name: str
    engine: str
    board: Board
    measured_at: str
    model: Model | None = None
    settings: Settings | None = None
    workload: Workload | None = None
    samples: dict[str, Any] = {}
    figures: dict[str, Number] = {}
    environment: dict[str, str] = {}
    load: Load | None = None
    budget: Budget | None = None
    telemetry: Telemetry | None = None
    fingerprint: tuple[Prediction, ...] = ()
    long_fingerprint: tuple[Prediction, ...] = ()
    finite: bool = True
    token_ms: tuple[tuple[Number, ...], ...] = ()
    beside: tuple[str, ...] = ()
    first: FirstBaseline | None = None

    def __post_init__(self) -> None:
        with suppress(ValidationError):  # Nearly all samples are positive, and one call checks those far sooner.
            self.samples = convert(self.samples, _ALL_POSITIVE)
            return
        figure = self.workload.figure if self.workload else None
        self.samples = {name: _samples(name, values, name == figure) for name, values in self.samples.items()}


def _samples(name: str, values: object, is_figure: bool) -> tuple[float, ...]:
    try:
        kind = tuple[Positive, ...] if is_figure or name.endswith(_RATES_AND_TIMES) else tuple[Number, ...]
        checked: tuple[float, ...] = convert(values, kind)
    except ValidationError as error:
        raise ValueError(f"samples.{name}: {error}") from None
    if not checked:
        raise ValueError(f"samples.{name} is empty")
    return checked


class Baseline(Measurement, kw_only=True):
    workload: Workload
    samples: Annotated[dict[str, Any], Meta(min_length=1)] = field()


class Finding(Struct, kw_only=True):
    code: str
    kind: Literal["regression", "conditions", "note"]
    message: str
    remedy: str = ""
    waived: bool
    origin: Origin | None = None
    gate: str | None = None

    def __post_init__(self) -> None:
        if self.code not in FINDINGS:
            raise JetsonError(f"it has a finding {self.code!r} that this version does not know. Upgrade pytest-jetson")
        self.origin = self.origin or origin_of(self.code, self.message)


class Comparison(Struct, kw_only=True):
    metric: str
    old: Number
    new: Number
    change: Number
    tolerance: Number
    verdict: Literal["worse", "fine", "better", "undecided"]
    interval: tuple[Number, Number] | None = None


class Change(Struct, kw_only=True):
    what: str
    old: str
    new: str


class Result(Struct, kw_only=True):
    test: str
    name: str
    engine: str
    board: str
    mode: str
    simulated: bool
    metrics: dict[str, Number]
    findings: tuple[Finding, ...]
    baseline: Literal["", "gated", "recorded", "updated", "live"] = ""
    comparisons: tuple[Comparison, ...] = ()
    changed: tuple[Change, ...] = ()
    same: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    error: str = ""
    complete: bool = True
    limits: dict[str, str] = {}
    measurement: Measurement | None = None
    against: Measurement | None = None
    excused: str | None = None


class Cell(Struct, kw_only=True):
    test: str
    mode: str


class Finished(Cell, kw_only=True):
    passed: bool = False
    inputs: dict[str, str] = {}


class Suite(Struct, kw_only=True):
    tests: tuple[str, ...] = ()
    searched: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()


class RunRecord(Struct, kw_only=True):
    started_at: str = ""
    board: str = ""
    simulated: bool = False
    unit: str | None = None
    setup: dict[str, str] = {}
    finished: tuple[Finished, ...] = ()
    pending: tuple[Cell, ...] = ()
    problems: tuple[str, ...] = ()
    commit: str | None = None
    suite: Suite | None = None
    results: Annotated[tuple[Result, ...], Meta(max_length=MOST_RESULTS)]


@cache
def file_head() -> dict[str, object]:
    """The first keys of every file. The version of the writer is for bug reports, and is never read back."""
    return {"format": FORMAT, "pytest_jetson_version": version("pytest-jetson")}
