import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.plans import constant_acceleration
from leaksim.render.traffic import TrafficState
from leaksim.scenes import open_source
from tests.render.helpers import create_first_scene_simulator


@given(st.floats(-4, 4), st.floats(0, 1))
def test_interpolated_ego_follows_constant_acceleration(acceleration, fraction):
    simulator = create_first_scene_simulator(open_source())
    start = TrafficState.from_simulator(simulator)
    history = simulator.history()
    simulator.step(constant_acceleration(history, [acceleration]))
    interpolated = start.interpolate_to(TrafficState.from_simulator(simulator), fraction)
    elapsed_s = fraction / 2
    expected_distance_m = history.speed[0] * elapsed_s + acceleration * elapsed_s**2 / 2
    assert interpolated.poses[0, 0] - start.poses[0, 0] == pytest.approx(expected_distance_m, abs=1e-9)
