"""Two live engines take short turns, so that whatever slows the machine slows both alike."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from pytest_jetson.engines.protocol import TurnSession
from pytest_jetson.records.evidence import Request, Timing

_TURN_TOKENS = 4
_DECODE_PASSES = 2
_PREFILL_PASSES = 2
Pair = Sequence[TurnSession]


def _order(turn: int) -> Iterator[int]:
    """AB, BA, AB: a steady drift then favours neither side."""
    return iter((1, 0) if turn % 2 else (0, 1))


def prefill_turns(pair: Pair) -> tuple[list[Timing], list[Timing]]:
    """A prompt is never split, since a smaller batch would run other kernels."""
    timings: tuple[list[Timing], list[Timing]] = [], []
    for turn in range(_PREFILL_PASSES):
        for side in _order(turn):
            timings[side].append(pair[side].prefill())
    return timings


def request_turns(pair: Pair, count: int) -> tuple[list[Request], list[Request]]:
    requests: tuple[list[Request], list[Request]] = [], []
    for turn in range(count):
        for side in _order(turn):
            requests[side].append(pair[side].request())
    return requests


def decode_turns(pair: Pair, n_gen: int) -> tuple[list[Timing], list[Timing]]:
    """Each side's turns, less each turn's first token, which pays for the change of process."""
    timings: tuple[list[Timing], list[Timing]] = [], []
    for run in range(_DECODE_PASSES):
        # The turns start elsewhere in each pass, so that no position is always left out.
        shift = run * _TURN_TOKENS // _DECODE_PASSES
        edges = sorted({0, *range(shift, n_gen, _TURN_TOKENS), n_gen})
        for turn, (first, end) in enumerate(pairwise(edges), run):
            for side in _order(turn):
                timing = pair[side].decode_turn(first, end - first)
                kept = timing.token_s[1:] or timing.token_s
                timings[side].append(Timing(len(kept), sum(kept), timing.start_s, timing.end_s, kept, timing.finite))
    return timings
