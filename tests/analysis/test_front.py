from hypothesis import given
from hypothesis import strategies as st

from pytest_jetson.analysis.front import Tradeoff, speed_energy_front
from tests.support.seeded import seeded


def test_the_front_is_fastest_first_and_keeps_equal_points():
    points = {"7W": (6, 4), "15W": (16, 6), "25W": (24, 5), "twin": (24, 5), "MAXN": (26, 4), "hungry": (26, 3)}
    assert speed_energy_front({key: Tradeoff(*pair) for key, pair in points.items()}) == ["MAXN", "25W", "twin", "15W"]


@seeded
@given(st.lists(st.builds(Tradeoff, st.integers(1, 5), st.integers(1, 5)), max_size=8))
def test_the_front_is_exactly_the_unbeaten_points(points):
    unbeaten = [index for index, point in enumerate(points) if not any(other.beats(point) for other in points)]
    assert sorted(speed_energy_front(dict(enumerate(points)))) == unbeaten
