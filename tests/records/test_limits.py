import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.records.limits import Limits, as_typed


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("decode_tolerance", " 3 % ", 0.03),
        ("decode_tolerance", 0.03, 0.03),
        ("min_headroom", "1.5 GiB", 1.5 * 2**30),
        ("min_headroom", "500mb", 500e6),
        ("min_headroom", 0, 0),
        ("rounds", 4, (4, 4)),
        ("rounds", "3 .. 7", (3, 7)),
        ("stall_timeout", "2min", 120),
        ("min_ceiling_fraction", None, None),
        ("waive", ["droop", "faster"], {"droop", "faster"}),
        ("waive", "droop, faster", {"droop", "faster"}),
    ],
)
def test_a_limit_reads_the_same_from_a_marker_and_as_text(name, typed, value):
    for form in (typed, as_typed(typed)):
        assert getattr(Limits().overridden({name: form}), name) == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [("decode_tolerance", bad) for bad in ("5", "-5%", "100%", "nan", "5,5%", True)]
    + [("min_headroom", "512"), ("rounds", 0), ("rounds", 2.5), ("stall_timeout", "0s"), ("waive", "slower")],
)
def test_a_doubtful_value_is_refused_by_name(name, typed):
    with pytest.raises(JetsonError, match=f"^{name}: "):
        Limits().overridden({name: typed})
