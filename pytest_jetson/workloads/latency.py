"""What a user waits for, by aiperf's definitions."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from pytest_jetson.records.evidence import Request

_TICK_S = 1e-9  # A server may send two tokens in one packet, and a ratio cannot take a zero.


def percentile(values: Sequence[float], fraction: float) -> float:
    """Linear between ranks, as numpy and aiperf do it."""
    ordered = sorted(values)
    below, part = divmod(fraction * (len(ordered) - 1), 1)
    return ordered[int(below)] * (1 - part) + ordered[min(int(below) + 1, len(ordered) - 1)] * part


def _per_request(request: Request, n_prompt: int) -> dict[str, float]:
    first_s, last_s = request.arrivals_s[0], request.arrivals_s[-1]
    itl_s = max(last_s - first_s, _TICK_S) / (request.n_gen - 1)
    return {
        "ttft_{}_ms": first_s * 1e3,
        "itl_{}_ms": itl_s * 1e3,
        "latency_{}_ms": last_s * 1e3,
        "user_{}_tok_s": 1 / itl_s,
        "user_prefill_{}_tok_s": n_prompt / first_s,
    }


def round_samples(requests: Sequence[Request], n_prompt: int) -> dict[str, float]:
    """One round's medians, which are what is gated: a tail of twenty requests is mostly chance."""
    rows = [_per_request(request, n_prompt) for request in requests]
    return {
        **{name.format("p50"): median(row[name] for row in rows) for name in rows[0] if name.endswith("_ms")},
        "prefill_tok_s": median(n_prompt / request.prefill_s for request in requests),
        "decode_tok_s": median((request.n_gen - 1) / request.decode_s for request in requests),
    }


def pooled_figures(requests: Sequence[Request], n_prompt: int) -> dict[str, float]:
    if not requests:
        return {}
    rows = [_per_request(request, n_prompt) for request in requests]
    figures = {
        name.format(f"p{rank}"): percentile([row[name] for row in rows], rank / 100)
        for name in rows[0]
        for rank in (50, 90, 99)
    }
    if gaps := [after - before for request in requests for before, after in pairwise(request.arrivals_s)]:
        figures["longest_stall_ms"] = max(gaps) * 1e3
    return figures
