"""Measures against the stored baselines, and records new ones once the test has ended well."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_jetson.errors import JetsonError
from pytest_jetson.gates.causes import identity_changes
from pytest_jetson.gates.verdict import blockers, old_and_new, without
from pytest_jetson.measure.rounds import Rounds
from pytest_jetson.measure.sampling import measure
from pytest_jetson.records.findings import SETTLED_BY_UPDATE, Finding
from pytest_jetson.records.results import Measurement, Result
from pytest_jetson.store.baselines import FULL_ROUNDS, Baselines


class Keeper:
    """One test's dealings with the baselines folder."""

    def __init__(self, baselines: Baselines, save: bool, update: bool) -> None:
        self._baselines, self._save, self._update = baselines, save, update
        self._to_write: dict[str, tuple[Result, Measurement | None]] = {}
        self.unwritten: list[Result] = []  # good results that the disk refused

    def measure(self, rounds: Rounds, found: list[Finding]) -> Result:
        blank, baseline, missing = rounds.measurement(), None, False
        try:
            baseline = self._baselines.load(blank)
            missing = baseline is None
        except JetsonError as error:
            remedy = "restore the file, or replace it with --jetson-update"
            found = [*found, Finding("baseline-unreadable", str(error), remedy)]
        if missing and not (self._save or self._update):
            message = f"there is nothing to compare with: {self._baselines.path(blank)} does not exist"
            found = [*found, Finding("no-baseline", message, "record it with --jetson-save")]
        least, most = rounds.bench.limits.rounds
        if least < most and (self._update or not baseline or identity_changes(baseline, blank)):
            least = most = max(least, FULL_ROUNDS)  # Enough to be a baseline, now or by `accept`.
        result = measure(rounds, baseline, found, least, most)
        if not result.complete:
            return without(result, ["no-baseline"])
        if not (self._update or (self._save and missing)):
            return result
        self._to_write[result.name] = result, baseline
        return without(result, SETTLED_BY_UPDATE)

    def settle(self, results: Sequence[Result]) -> list[Result]:
        """Write what is due, unless anything in the test was wrong."""
        settled = SETTLED_BY_UPDATE if self._update else {"no-baseline"}
        reasons = list(dict.fromkeys(reason for result in results for reason in blockers(result, settled)))
        return [self._settled(result, reasons) if result.name in self._to_write else result for result in results]

    def _settled(self, result: Result, reasons: list[str]) -> Result:
        judged, old = self._to_write.pop(result.name)
        assert result.measurement
        if reasons:
            why = f"not saved as a baseline, because of: {', '.join(reasons)}"
            held = replace(result, findings=judged.findings, remarks=(*result.remarks, why))
            return held if held.failed else replace(result, findings=(*held.findings, Finding("no-baseline", why)))
        replaced = self._baselines.path(result.measurement).exists()
        try:
            self._baselines.save(result.measurement)
        except JetsonError as error:
            self.unwritten.append(result)
            return replace(result, error=str(error))
        if not replaced:
            return replace(result, baseline="recorded")
        return replace(result, baseline="updated", remarks=(*result.remarks, old_and_new(old, result)))
