"""What a gate can say."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

_CODES = {
    "regression": "decode-slower prefill-slower latency-higher energy-higher below-floor droop throttled headroom-low "
    "headroom-shrank memory-grew swapping wont-fit cpu-fallback wrong-output load-failed engine-crashed engine-hung "
    "request-failed",
    "conditions": "no-baseline baseline-mismatch baseline-unreadable inconclusive above-ceiling mode-not-in-effect "
    "mode-changed mode-switch-failed reboot-required board-busy board-hot unmonitored",
    "note": "faster near-trip over-current card-swap",
}
KINDS = {code: kind for kind, codes in _CODES.items() for code in codes.split()}

# What a new baseline is meant to settle. Any other failing finding means the run itself was bad.
SETTLED_BY_UPDATE = frozenset(
    {"no-baseline", "baseline-mismatch", "baseline-unreadable", "inconclusive", "faster"}
    | {"decode-slower", "prefill-slower", "latency-higher", "energy-higher", "headroom-shrank", "memory-grew"}
)


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    remedy: str = ""
    waived: bool = False

    @property
    def kind(self) -> str:
        return KINDS[self.code]

    @property
    def fails(self) -> bool:
        return self.kind != "note" and not self.waived


class Refused(Exception):
    """A finding that ends the work in hand."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(f"{finding.code}: {finding.message}")
        self.finding = finding


def apply_waivers(findings: Iterable[Finding], codes: Collection[str]) -> tuple[Finding, ...]:
    """Mark the waived findings, and drop repeats."""
    return tuple(dict.fromkeys(replace(f, waived=True) if f.code in codes else f for f in findings))
