"""Plan builders."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.plans import Plans, add_acceleration, constant_acceleration
from tests.helpers import create_paper_simulator


@given(st.floats(0, 30), st.floats(-8, 4))
def test_constant_acceleration_matches_numerical_integration_and_round_trips(speed, acceleration):
    history = create_paper_simulator(1).history().replace(speed=np.array([speed]))
    plans = constant_acceleration(history, [acceleration])
    midpoint_times_s = np.arange(0, 3, 1e-4) + 5e-5
    expected_progress = np.cumsum(np.maximum(speed + acceleration * midpoint_times_s, 0))[4999::5000] * 1e-4
    np.testing.assert_allclose(plans.progress[0, 0], expected_progress, atol=1e-6)
    if speed > 0.01:
        assert plans.get_first_acceleration(history.speed)[0] == pytest.approx(acceleration, abs=1e-6)


def test_added_deceleration_stops_without_reversing():
    logged_plan = Plans(np.arange(1, 7.0).reshape(1, 1, 6) * 0.5, np.zeros((1, 1, 6)))  # 1 m/s
    np.testing.assert_allclose(add_acceleration(logged_plan, [-1.5]).progress[0, 0], [0.3125] * 6)
