"""The stand-ins' independent plan decoder."""

import numpy as np
import pytest

from leaksim.sensors.stand_in_scene import decode_plan
from tests.sensors.helpers import encode_left_turn


@pytest.mark.parametrize(
    ("model_name", "index_at_2_s"),
    [("omninwm", 24), ("vista", 4), ("sparseworld-tc", 2), ("dome", 4), ("i2-world", 4)],
)
def test_decode_plan_recovers_left_turn(model_name, index_at_2_s):
    plan = encode_left_turn(model_name)
    positions, headings = decode_plan(model_name, plan, lambda position: np.angle(1j * (position - 10j)))
    assert (positions[index_at_2_s], headings[index_at_2_s]) == pytest.approx((10 + 10j, np.pi / 2))
