from dataclasses import replace

import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.records.evidence import Prediction
from pytest_jetson.records.telemetry import Telemetry, Timeline
from pytest_jetson.store.outline import read_outline
from pytest_jetson.store.runs import read_run
from tests.support.made_up import record, result


def test_an_outline_is_the_record_without_its_traces(tmp_path):
    telemetry = Telemetry(peak_temp_c=50.0, timeline=Timeline(time_s=(0.0, 1.0)))
    traced = result(telemetry=telemetry, token_ms=((1.0, 2.0),), fingerprint=(Prediction((1,), (-0.5,)),))
    path = record(tmp_path / "run.json", traced)
    (whole,) = read_run(path).results
    bare = replace(whole.measurement, telemetry=Telemetry(peak_temp_c=50.0), token_ms=(), fingerprint=())
    assert whole.measurement.token_ms and read_outline(path).results == (replace(whole, measurement=bare),)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"format": 1', '"format": 2', "format 2"), ('"format": 1', '"x": 1', "no file of"), ("20.02", "NaN", "NaN")],
)
def test_a_damaged_record_is_refused_with_its_cause(tmp_path, old, new, cause):
    path = record(tmp_path / "run.json", result())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(JetsonError, match=cause):
        read_outline(path)
