"""Seeded simulations of whole runs: five baseline rounds, then three to ten more until the gate has decided."""

import json
import math
import random
from collections import Counter
from statistics import correlation, stdev

import pytest

from pytest_jetson.gates.speed import compare_rounds
from pytest_jetson.records.limits import Limits
from tests.support.made_up import measurement

TRIALS = 4000


def rounds(draw, noise, carry):
    level = draw.gauss(0, noise)
    while True:
        yield math.exp(level)
        level = carry * level + math.sqrt(1 - carry**2) * draw.gauss(0, noise)


def simulate(noise, speed, carry=0.0):
    """The share of runs with each verdict, and of those decided in three rounds."""
    draw, seen = random.Random(1), Counter()
    for _ in range(TRIALS):
        before, after = rounds(draw, noise, carry), rounds(draw, noise, carry)
        old, samples = measurement([next(before) for _ in range(5)]), [speed * next(after) for _ in range(2)]
        verdict = "undecided"
        while verdict == "undecided" and len(samples) < 10:
            samples.append(speed * next(after))
            (found,) = compare_rounds(old, measurement(samples), Limits(), final=len(samples) == 10, paired=False)
            verdict = found.verdict
        seen.update([verdict, len(samples)])
    return Counter({key: count / TRIALS for key, count in seen.items()})


def test_at_one_percent_noise_both_colours_can_be_trusted():
    unchanged = simulate(0.01, 1)
    assert unchanged["worse"] + unchanged["undecided"] <= 0.001
    assert simulate(0.01, 0.9)["worse"] >= 0.999


@pytest.mark.parametrize("speed", [1, 0.9])
def test_a_quiet_board_is_decided_in_three_rounds(speed):
    assert simulate(0.003, speed)[3] >= 0.99


def test_wandering_noise_is_inconclusive_rather_than_wrong():
    assert simulate(0.12, 1, carry=0.6)["worse"] <= 0.05
    slowed = simulate(0.12, 0.9, carry=0.6)
    assert slowed["fine"] + slowed["better"] <= 0.05


def test_that_noise_is_no_milder_than_a_real_shared_machines(captures):
    processes = json.loads((captures / "x86/noise.json").read_text())["processes"]
    logs = [math.log(sum(map(sum, process["decode_token_s"]))) for process in processes]
    assert stdev(logs) == pytest.approx(0.12, abs=0.01) and correlation(logs[1:], logs[:-1]) < 0.62


def test_a_real_but_harmless_shift_is_fine():
    old, new = measurement([27.06, 27.061, 27.059]), measurement([26.87, 26.871, 26.869])
    assert next(compare_rounds(old, new, Limits(), final=True, paired=False)).verdict == "fine"


def test_one_round_a_side_decides_nothing():
    (found,) = compare_rounds(measurement([20]), measurement([20]), Limits(), final=True, paired=False)
    assert (found.verdict, found.interval) == ("undecided", None)


def test_pairs_of_whole_rounds_on_a_noisy_machine_are_rarely_wrong():
    draw, seen = random.Random(1), Counter()
    for speed in [1, 0.9] * 1000:
        noise, old, new, verdict = rounds(draw, 0.12, 0.6), [], [], "undecided"
        while len(new) < 3 or (verdict == "undecided" and len(new) < 10):
            old.append(next(noise))
            new.append(speed * next(noise))
            (found,) = compare_rounds(measurement(old), measurement(new), Limits(), final=len(new) == 10, paired=True)
            verdict = found.verdict
        seen[speed, verdict] += 1
    assert seen[1, "worse"] <= 50 and seen[0.9, "fine"] + seen[0.9, "better"] <= 50
