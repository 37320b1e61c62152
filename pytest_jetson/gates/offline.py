"""Judges saved results against saved results, with the gates of a live run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_jetson.gates.speed import GATED, MORE_ROUNDS, compare, comparison_findings
from pytest_jetson.gates.statistics import Spread, pooled_difference
from pytest_jetson.gates.verdict import blockers, judge
from pytest_jetson.records.findings import SETTLED_BY_UPDATE, Finding, apply_waivers
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Result, cell_key, series_key

FINE, REGRESSION, CANNOT_TELL = 0, 1, 125
ONE_FIGURE = "only one figure a side, so a noise of 1% is assumed"
# Judged again from the evidence. Any other finding of the new side stands as its run found it.
_REJUDGED = {*SETTLED_BY_UPDATE, "wrong-output", "headroom-low", "below-floor", "droop"}
# With one of these, a slowdown may be the board's doing.
_CLOUDING = {"throttled", "mode-not-in-effect", "mode-changed", "board-busy", "board-hot", "above-ceiling"}


def lone_figure(value: float) -> Spread:
    return Spread(math.log(value), 0.01, 5)


def exit_status(results: Sequence[Result]) -> int:
    """As `git bisect run` reads it."""
    for result in results:
        failing = [finding for finding in result.findings if finding.fails]
        if any(f.kind == "regression" for f in failing) and not any(f.code in _CLOUDING for f in failing):
            return REGRESSION
    return FINE if results and not any(result.failed or not result.complete for result in results) else CANNOT_TELL


def compare_results(old: Sequence[Result], new: Sequence[Result], overrides: Mapping[str, str]) -> list[Result]:
    """Empty if the two have no test in common."""
    if set(map(cell_key, old)).isdisjoint(map(cell_key, new)):
        return []
    before = {series_key(result): result for result in old}
    judged = [_rejudged(before.get(series_key(result)), result, overrides) for result in new]
    compared = any(series_key(result) in before or not result.name for result in new)
    return judged if compared else []


def _rejudged(old: Result | None, new: Result, overrides: Mapping[str, str]) -> Result:
    limits = Limits().overridden({**new.limits, **overrides})
    found = list(_doubts(old, new))
    if old and not old.complete:
        old = None
    if not new.measurement or (old and not old.measurement):
        return _from_figures(old, new, limits, found)
    result = judge(
        new.measurement, old.measurement if old else None, limits, found=found, comparisons=None if new.complete else ()
    )
    known = {finding.code for finding in result.findings} | _REJUDGED
    standing = apply_waivers((finding for finding in new.findings if finding.code not in known), limits.waive)
    findings = (*standing, *map(offline_advice, result.findings))
    return replace(result, findings=findings, error=new.error, complete=new.complete, limits=new.limits)


def _doubts(old: Result | None, new: Result) -> Iterator[Finding]:
    workload = new.measurement.workload if new.measurement else None
    gated = GATED.keys() & new.metrics.keys() and not (workload and workload.method == "soak")
    if old is None and gated and new.complete:
        yield Finding("no-baseline", "OLD has no such measurement")
    for finding in old.findings if old else ():
        if finding.fails and finding.code in _CLOUDING:
            yield Finding(finding.code, f"in OLD, {finding.message}")
    if (
        old
        and new.name
        and (reasons := [reason for reason in blockers(replace(old, error="")) if reason not in _CLOUDING])
    ):
        yield Finding("inconclusive", f"OLD is no standard, because of: {', '.join(reasons)}")


def _from_figures(old: Result | None, new: Result, limits: Limits, found: list[Finding]) -> Result:
    """A record without evidence, as another program may write it."""
    pairs = {name: (old.metrics.get(name, 0), new.metrics.get(name, 0)) for name in GATED} if old else {}
    comparisons = tuple(
        compare(name, before, pooled_difference(lone_figure(before), lone_figure(after)), limits, final=True)
        for name, (before, after) in pairs.items()
        if before > 0 and after > 0
    )
    if lost := [name for name, (before, after) in pairs.items() if before > 0 >= after and name.endswith("tok_s")]:
        found.append(Finding("inconclusive", f"NEW has no {', '.join(lost)}"))
    standing = [finding for finding in new.findings if finding.code not in SETTLED_BY_UPDATE]
    findings = map(offline_advice, (*standing, *found, *comparison_findings(comparisons, 1, live=False)))
    return replace(
        new,
        findings=apply_waivers(findings, limits.waive),
        comparisons=comparisons,
        baseline="gated" if comparisons else "",
        remarks=(ONE_FIGURE,) if comparisons else (),
    )


def offline_advice(finding: Finding) -> Finding:
    """pytest's options are no remedy where two files are compared."""
    if finding.remedy == MORE_ROUNDS:
        return replace(finding, remedy="put more runs into each file, or widen the tolerance")
    return replace(finding, remedy="") if "--jetson-" in finding.remedy else finding
