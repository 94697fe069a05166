"""Plan conventions against closed-form values and real I²-World plans."""

import numpy as np
import pytest

from leaksim.sensors import CONVENTIONS
from leaksim.sensors.stand_in_scene import decode_plan
from tests.sensors.helpers import encode_left_turn

# In `encode_left_turn`, the rear axle is at (7.071, 2.929) after 1 s, and at (10, 10) facing left after 2 s.
# Each 0.5 s step is a chord of 3.827 m forward and 0.761 m to the left, with a rotation of 22.5 degrees.
TRANSFORM_AT_1_S = [[0.7071, -0.7071, 0, 7.071], [0.7071, 0.7071, 0, 2.929], [0, 0, 1, 0], [0, 0, 0, 1]]
TRANSFORM_AT_2_S = [[0, -1, 0, 10], [1, 0, 0, 10], [0, 0, 1, 0], [0, 0, 0, 1]]
NEXT_FROM_CURRENT = [[0.9239, 0.3827, 0, -3.827], [-0.3827, 0.9239, 0, 0.761], [0, 0, 1, 0], [0, 0, 0, 1]]


def approx_array(expected):
    return pytest.approx(np.array(expected), abs=2e-3)


def test_omninwm_encodes_left_turn():
    plan = encode_left_turn("omninwm")
    assert plan.shape == (33, 4, 4)
    assert plan[[0, 12, 24]] == approx_array([np.eye(4), TRANSFORM_AT_1_S, TRANSFORM_AT_2_S])


def test_vista_encodes_left_turn():
    assert encode_left_turn("vista") == approx_array([[-0.761, 3.827], [-2.929, 7.071], [-6.173, 9.239], [-10, 10]])


def test_sparseworld_encodes_left_turn():
    plan = encode_left_turn("sparseworld-tc")
    assert plan[:3] == approx_array([np.eye(4), TRANSFORM_AT_1_S, TRANSFORM_AT_2_S])
    assert plan[3:, :2, 3] == approx_array([[7.071, 17.071]])


def test_dome_encodes_left_turn():
    assert encode_left_turn("dome") == approx_array([[-0.761, 3.827]] * 10)


def test_dome_plan_starts_in_the_past_and_repeats_last_row():
    poses = np.outer(np.cumsum(np.arange(10)) - 6, [1, 0, 0])  # past steps of 1, 2 and 3 m, then 4 to 9 m
    assert CONVENTIONS["dome"].encode_poses(poses, 1.3)[:, 1] == approx_array([1, 2, 3, 4, 5, 6, 7, 8, 9, 9])


def test_i2_world_encodes_left_turn():
    assert encode_left_turn("i2-world") == approx_array([NEXT_FROM_CURRENT] * 6)


def test_real_i2_world_plans_move_forward_and_round_trip(data_directory):
    plans = np.load(data_directory / "i2world_plans.npz")["curr_to_future_ego_rt"]
    positions, headings = np.moveaxis([decode_plan("i2-world", plan, None) for plan in plans], 1, 0)
    trajectories = np.stack([positions.real, positions.imag, headings.real], axis=-1)
    assert trajectories[:, -1, 0].min() > -0.01 and np.median(trajectories[:, -1, 0]) > 10
    encoded_plans = np.array([CONVENTIONS["i2-world"].encode_poses(poses, 0.0) for poses in trajectories])
    assert np.linalg.norm((encoded_plans - plans)[..., :2, 3], axis=-1).max() < 0.01
