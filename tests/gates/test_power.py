import pytest

from pytest_jetson.gates.reference import Absent
from pytest_jetson.gates.verdict import blockers, judge
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Observation
from tests.support.made_up import measurement


def judged(limit, **watts):
    samples = {f"{phase}_w": (value, value) for phase, value in watts.items()}
    return judge(Observation(measurement(samples=samples)), Absent(), Limits().overridden({"max_watts": limit}))


@pytest.mark.parametrize("limit", ["off", None, 18, "18W", " 18.5 w"])
def test_power_within_the_limit_passes(limit):
    assert not judged(limit, prefill=18, decode=12).findings


def test_the_phase_above_the_limit_is_named():
    result = judged(15, prefill=18, decode=12)
    assert [f.message for f in result.findings] == [
        "the module drew a mean of 18.0 W during prefill; max_watts is 15 W"
    ]
    assert blockers(result) == ["power-high"]


def test_a_phase_without_a_figure_is_unmonitored():
    assert [(f.code, f.gate) for f in judged(15, decode=12).findings] == [("unmonitored", "power-high")]
