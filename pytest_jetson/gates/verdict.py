"""Puts a measurement through every gate."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_jetson.gates.causes import changed_and_same, identity_changes
from pytest_jetson.gates.ceiling import ceiling_findings
from pytest_jetson.gates.memory import card_swap_findings, growth_findings, pressure_findings
from pytest_jetson.gates.metrics import derive_metrics
from pytest_jetson.gates.output import output_findings
from pytest_jetson.gates.placement import moved_findings
from pytest_jetson.gates.speed import GATED, compare_rounds, comparison_findings, droop_findings, gated_metrics
from pytest_jetson.gates.throttling import throttling_findings
from pytest_jetson.records.findings import SETTLED_BY_UPDATE, Finding, apply_waivers
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Comparison, Measurement, Result
from pytest_jetson.records.units import MIB, format_figure

_KIND_ORDER = {"regression": 0, "conditions": 1, "note": 2}


def judge(
    new: Measurement,
    old: Measurement | None,
    limits: Limits,
    *,
    found: Iterable[Finding] = (),
    final: bool = True,
    live: bool = False,
    comparisons: Sequence[Comparison] | None = None,
) -> Result:
    """`found` is what was noted on the way. `live` says that `old` ran beside `new`, round for round.

    `comparisons` takes the place of comparing rounds, for evidence that has none.
    """
    findings = list(found)
    if old and not live and (differences := identity_changes(old, new)):
        listed = ", ".join(f"{change.what} {change.old} -> {change.new}" for change in differences)
        remedy = "put it back, or record a new baseline with --jetson-update"
        findings.append(Finding("baseline-mismatch", f"the baseline is of something else: {listed}", remedy))
        old = None
    if comparisons is None:
        comparisons = list(compare_rounds(old, new, limits, final, paired=live)) if old else []
    metrics = derive_metrics(new)
    findings += comparison_findings(comparisons, new.rounds, live)
    findings += ceiling_findings(new, metrics, limits)
    findings += _evidence_findings(new, old, limits, live)
    findings.sort(key=lambda finding: _KIND_ORDER[finding.kind])
    changed, same = changed_and_same(old, new, [finding.code for finding in findings]) if old else ((), ())
    return Result(
        test=new.test,
        name=new.name,
        engine=new.engine,
        board=new.board.name,
        mode=new.board.mode,
        simulated=new.board.simulated,
        metrics=metrics,
        findings=apply_waivers(findings, limits.waive),
        baseline="" if not old else "live" if live else "gated",
        comparisons=tuple(comparisons),
        changed=changed,
        same=same,
        measurement=new,
    )


def _evidence_findings(new: Measurement, old: Measurement | None, limits: Limits, live: bool) -> Iterator[Finding]:
    yield from droop_findings(new, limits)
    yield from output_findings(old, new)
    if (
        old
        and old.fingerprint
        and new.finite
        and not new.fingerprint
        and gated_metrics(new)
        and old.engine == new.engine
    ):
        yield Finding("unmonitored", "the engine showed its predictions before and does not now, so garbage would pass")
    yield from card_swap_findings(new.board.card_swap)
    if new.load and new.samples:
        yield from moved_findings(old.load if old else None, new.load)
    if telemetry := new.telemetry:
        headroom = new.samples.get("headroom_mib")
        yield from pressure_findings(telemetry, min(headroom) * MIB if headroom else None, limits)
        baseline_hz = old.telemetry.held_gpu_hz if old and old.telemetry else None
        yield from throttling_findings(telemetry, new.board.trip_c, new.board, baseline_hz)
        if old and not telemetry.has_power and any("mj" in metric for metric in gated_metrics(old)):
            yield Finding("unmonitored", "the baseline has energy figures, but the power rails cannot be read now")
    if old and gated_metrics(new):
        yield from growth_findings(old, new, limits, live)


def blockers(result: Result, settled: Collection[str] = SETTLED_BY_UPDATE) -> list[str]:
    """Why a result must not become a baseline. A bad run must not be the standard."""
    reasons = [f.code for f in result.findings if f.fails and f.code not in settled]
    if not result.complete and not reasons:
        reasons.append("the measurement ended early")
    if result.error:
        reasons.append("the test failed")
    if result.measurement and not result.measurement.finite and "wrong-output" not in reasons:
        reasons.append("NaN in the output")
    return list(dict.fromkeys(reasons))


def without(result: Result, codes: Iterable[str]) -> Result:
    return replace(result, findings=tuple(finding for finding in result.findings if finding.code not in set(codes)))


def old_and_new(old: Measurement | None, result: Result) -> str:
    """What replacing a baseline changes."""
    before = derive_metrics(old) if old else {}
    parts = [
        f"{gated.label} {format_figure(before[metric]) if metric in before else 'none'} -> "
        f"{format_figure(result.metrics[metric])} {gated.unit}"
        for metric, gated in GATED.items()
        if metric in result.metrics
    ]
    return f"baseline: {', '.join(parts)}"
