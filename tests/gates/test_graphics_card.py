"""A machine that is no Jetson, whose GPU has memory of its own."""

from pytest_jetson.gates.reference import Absent
from pytest_jetson.gates.verdict import judge
from pytest_jetson.records.board import BoardState
from pytest_jetson.records.evidence import Load
from pytest_jetson.records.limits import Limits
from pytest_jetson.records.results import Observation
from tests.support import made_up


def judged(source, gpu_layers, **limits):
    board = BoardState("host", "default", is_jetson=False, bandwidth_gb_s=30, bandwidth_source=source)
    measurement = made_up.measurement(decode=(400.0, 400.1, 399.9), board=board, load=Load(gpu_layers, 17))
    result = judge(Observation(measurement), Absent(), Limits(**limits))
    return result, [
        finding for finding in result.findings if "ceiling" in finding.code or "bandwidth" in finding.message
    ]


def test_the_cpus_bandwidth_is_no_ceiling_for_a_graphics_card():
    result, findings = judged("measured", 17)
    assert not findings and not {"ceiling_tok_s", "ceiling_fraction"} & result.metrics.keys()
    assert any("--jetson-bandwidth" in remark for remark in result.remarks)
    for bounded in ("measured", 0), ("given", 17):
        assert [finding.code for finding in judged(*bounded)[1]] == ["above-ceiling"]


def test_a_floor_without_a_ceiling_is_not_passed_in_silence():
    assert [finding.code for finding in judged("measured", 17, min_ceiling_fraction=0.3)[1]] == ["unmonitored"]
