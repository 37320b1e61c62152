"""Two live engines take short turns, so that whatever slows the machine slows both alike."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pytest_jetson.records.evidence import Request, Timing

_TURN_TOKENS = 6


class Side(NamedTuple):
    """The steps of a `TurnSession`."""

    prefill_turn: Callable[[], Timing | None]
    decode_turn: Callable[[int, int], Timing]
    request: Callable[[], Request]


def _order(turn: int) -> tuple[int, int]:
    """AB, BA, AB: a steady drift then favours neither side."""
    return (1, 0) if turn % 2 else (0, 1)


def prefill_turns(pair: Sequence[Side]) -> tuple[list[Timing], list[Timing]]:
    timings: tuple[list[Timing], list[Timing]] = [], []
    while not all(timings):
        for side, done in zip(pair, timings, strict=True):
            if not done and (timing := side.prefill_turn()):
                done.append(timing)
    return timings


def request_turns(pair: Sequence[Side], count: int) -> tuple[list[Request], list[Request]]:
    requests: tuple[list[Request], list[Request]] = [], []
    for turn in range(count):
        for side in _order(turn):
            requests[side].append(pair[side].request())
    return requests


def decode_turns(pair: Sequence[Side], n_gen: int, index: int) -> tuple[list[Timing], list[Timing]]:
    """Each side's turns, less each turn's first token, which pays for the change of process.

    The turns start elsewhere for each `index` of a pair, so that no position is always left out.
    """
    timings: tuple[list[Timing], list[Timing]] = [], []
    edges = sorted({0, *range(2 * index % _TURN_TOKENS, n_gen, _TURN_TOKENS), n_gen})
    for turn, (first, end) in enumerate(pairwise(edges)):
        for side in _order(turn):
            timing = pair[side].decode_turn(first, end - first)
            kept = timing.token_s[1:] or timing.token_s
            timings[side].append(Timing(len(kept), sum(kept), timing.start_s, timing.end_s, kept, timing.finite))
    return timings
