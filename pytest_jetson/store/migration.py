"""What the first records of format 1 leave unsaid."""

from pytest_jetson.records.findings import Origin

_AGAINST_A_REFERENCE = {
    *("no-baseline", "baseline-mismatch", "baseline-unreadable", "faster", "decode-slower", "prefill-slower"),
    *("latency-higher", "energy-higher", "headroom-shrank", "memory-grew"),
}
_FROM_EVIDENCE = {
    *("below-floor", "droop", "headroom-low", "swapping", "above-ceiling", "mode-changed"),
    *("near-trip", "over-current", "card-swap"),
}
# These codes had several sources, which only the message tells apart. The first phrase that it holds decides.
_BY_PHRASE = {
    "inconclusive": (("first five repetitions", Origin.EVIDENCE), ("", Origin.REFERENCE)),
    "throttled": (("the baseline held", Origin.REFERENCE), ("", Origin.EVIDENCE)),
    "wrong-output": (("NaN", Origin.EVIDENCE), ("", Origin.REFERENCE)),
    "cpu-fallback": (("down from", Origin.REFERENCE), ("graph splits rose", Origin.REFERENCE)),
    "unmonitored": (("the baseline has", Origin.REFERENCE), ("predictions before", Origin.REFERENCE)),
}


def origin_of(code: str, message: str) -> Origin:
    """For a finding that was written without one."""
    if message.startswith(("while the old engine ran", "the old engine is no standard")):
        return Origin.OBSERVED
    if code in _AGAINST_A_REFERENCE:
        return Origin.REFERENCE
    if code in _FROM_EVIDENCE:
        return Origin.EVIDENCE
    return next((origin for phrase, origin in _BY_PHRASE.get(code, ()) if phrase in message), Origin.OBSERVED)
