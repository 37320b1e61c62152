"""What a gate is: a pure check, and the evidence that it needs. Where that is missing, the gate says `unmonitored`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from pytest_jetson.gates.reference import Reference
from pytest_jetson.records.findings import Finding, Origin, unmonitored
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Comparison, Measurement

RECORD_AGAIN = "record the baseline again with --jetson-update"


@dataclass(frozen=True)
class Evidence:
    new: Measurement
    metrics: dict[str, float]
    limits: Limits
    complete: bool
    reference: Reference
    comparisons: tuple[Comparison, ...]


@dataclass(frozen=True)
class Need:
    what: str  # completes "there are no ..."
    present: Callable[[Measurement], object]
    due: Callable[[Measurement], object] = lambda _: False  # whether a measurement like this one must have it
    remedy: str = ""
    optional: bool = False  # Some engines or older baselines lack it, so only its loss on one engine is a gap.


ALWAYS = Need("", lambda _: True)  # for a check of what every measurement has
Check = Callable[[Evidence], Iterable[Finding]]
Comparing = Callable[[Measurement, Evidence], Iterable[Finding]]


@dataclass(frozen=True)
class Gate:
    code: str  # what it raises, and so its name in `unmonitored:GATE`
    need: Need
    run: Check  # called only with the evidence there

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        if self.need.present(evidence.new):
            yield from self.run(evidence)
        elif evidence.complete:
            yield from self._gaps(evidence.new, evidence.reference.measurement)

    def _gaps(self, new: Measurement, old: Measurement | None) -> Iterator[Finding]:
        need = self.need
        if need.due(new):
            yield replace(unmonitored(self.code, f"there are no {need.what}", need.remedy), origin=Origin.EVIDENCE)
        elif old and need.present(old) and (old.engine == new.engine or not need.optional):
            lacking = f"there were {need.what} before, and are none now"
            yield replace(unmonitored(self.code, lacking, need.remedy), origin=Origin.REFERENCE)


def gate(code: str, need: Need) -> Callable[[Check], Gate]:
    """A check of the measurement by itself. It also sees one that ended early."""

    def make(check: Check) -> Gate:
        return Gate(code, need, lambda evidence: (replace(f, origin=Origin.EVIDENCE) for f in check(evidence)))

    return make


def comparing_gate(code: str, need: Need) -> Callable[[Comparing], Gate]:
    """A check of a whole measurement against the old one. A new baseline settles what it raises."""

    def make(check: Comparing) -> Gate:
        def run(evidence: Evidence) -> Iterator[Finding]:
            if not (old := evidence.reference.measurement) or not evidence.complete:
                return
            if need.present(old):
                findings = check(old, evidence)
            else:
                findings = (
                    [] if need.optional else [unmonitored(code, f"the baseline has no {need.what}", RECORD_AGAIN)]
                )
            yield from (replace(finding, origin=Origin.REFERENCE) for finding in findings)

        return Gate(code, need, run)

    return make
