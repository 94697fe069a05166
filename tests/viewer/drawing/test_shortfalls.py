import pytest

from leaksim.plans import constant_acceleration
from leaksim.scenes import open_scenario
from leaksim.viewer.drawing.shortfalls import explain_shortfalls
from tests.planning.helpers import PAPER_ROLLOUT_CONFIG
from tests.planning.test_signals import RED, build_signal_scene


def create_check_arguments(scene, rollout_config, accelerations):
    """Return the arguments of the safety check on the ground truth, at the first decision of `scene`."""
    simulator = rollout_config.create_simulator(scene)
    plans = constant_acceleration(history := simulator.history(), accelerations)
    task = rollout_config.create_task(simulator, simulator.get_active_episode_indices())
    return history, plans, simulator.true_futures(plans).positions, task


def test_cause_is_the_follower_or_the_lead():
    scene = open_scenario("paper").build(["val-00000"])
    history, plans, positions, task = create_check_arguments(scene, PAPER_ROLLOUT_CONFIG, [-8, 4])
    positions[0, 0, history.tracks[0] == "follower"] = plans.poses(history)[0, 0, :, :2] - (4.5, 0)  # bumper to bumper
    braking, accelerating = explain_shortfalls(history, plans, positions, task)
    assert braking == (pytest.approx(1.0), "follower", True)
    assert accelerating[1:] == ("lead", False)


def test_cause_is_a_red_signal():
    braking, accelerating = explain_shortfalls(*create_check_arguments(*build_signal_scene([RED]), [-2, 2]))
    # From 15 m, the plan covers 39 m and ends at 16 m/s, which needs 64 m more. The bumper must stop within 78 m.
    assert accelerating == (pytest.approx(15 + 39 + 64 - 78), "a signal", False)
    assert braking.describe() == "none"
