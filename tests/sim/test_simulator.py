"""`Simulator`: determinism, causality of the history, ground-truth rollouts and plan validation."""

import copy
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.geometry import transform_to_frame
from leaksim.models import Oracle, bind_simulator
from leaksim.plans import Plans, constant_acceleration
from leaksim.scenes import open_scenario, open_source
from leaksim.sim import History, Simulator
from leaksim.studies import logs
from tests.helpers import create_paper_simulator


def are_histories_equal(first, second):
    return all(np.array_equal(getattr(first, field.name), getattr(second, field.name)) for field in fields(History))


def test_episode_depends_only_on_name_and_seed():
    source = open_scenario("paper")
    expected = source.build(["b"], 3).tick_values[0]
    np.testing.assert_array_equal(source.build(["a", "b", "c"], 3).tick_values[1], expected)
    assert not np.array_equal(source.build(["b"], 0).tick_values[0], expected)
    assert not set(source.names("train")) & set(source.names("val", 5000))


def test_history_is_independent_of_future_reference_trajectories():
    scenes = create_paper_simulator().scenes
    stations, agent_params = scenes.tick_values.reshape(*scenes.tracks.shape, -1).copy(), scenes.agent_params.copy()
    stations[:, :, 61:] += np.random.default_rng(0).uniform(0.5, 1, stations[:, :, 61:].shape).cumsum(axis=-1)
    agent_params["last_tick"][:, 3] = 61
    original = Simulator(scenes, 6.0)
    perturbed = Simulator(
        replace(scenes, tick_values=stations.reshape(len(scenes), -1), agent_params=agent_params), 6.0
    )
    assert are_histories_equal(original.history(), perturbed.history())
    original.step()
    perturbed.step()
    assert not are_histories_equal(original.history(), perturbed.history())


def test_history_is_independent_of_future_log_rows_and_tracks():
    tracks = logs(episodes=1, split="val")
    perturbed_tracks = tracks.copy()
    perturbed_tracks.loc[(tracks["time"] > 6) & (tracks["track"] != "ego"), ["x", "y"]] += 3.0
    future_track = tracks[(tracks["track"] == "lead") & (tracks["time"] > 6)].assign(track="a-new-track", y=20.0)
    sources = [open_source(data=table) for table in (tracks, pd.concat([perturbed_tracks, future_track]))]
    histories = [Simulator(source.build(source.names("val")), 6.0).history() for source in sources]
    assert are_histories_equal(*histories)


@pytest.mark.parametrize("scenario", ["paper", "dense", "bend", "merge"])
def test_ground_truth_rollout_equals_stepping_the_plan(scenario):
    source = open_scenario(scenario)
    simulator = Simulator(source.build(source.names("val", 4)), 4.0)
    all_rows = np.arange(4)
    history = simulator.history()
    plans = constant_acceleration(history, [-3.0, 0.0, -1.0], [0.0, 0.3, -0.3])

    initial_state = copy.deepcopy(simulator.state)
    rollout = simulator.true_futures(plans)
    assert simulator.state.agent_states.tolist()[0][0][:5] == initial_state.agent_states.tolist()[0][0][:5]

    predicted = bind_simulator(Oracle(), simulator).predict(history, plans.poses(history))
    np.testing.assert_allclose(predicted, rollout.positions, atol=1e-8)

    initial_ego = simulator.state.agent_states[:, :1].copy()
    step_distances = np.diff(plans.progress[:, 2:], prepend=0.0)
    for step in range(6):
        simulator.step(Plans(step_distances[..., step : step + 1], plans.offset[:, 2:, step : step + 1]))
        other_states = simulator.state.agent_states[:, 1:]
        dx, dy = other_states["x"] - initial_ego["x"], other_states["y"] - initial_ego["y"]
        longitudinal = initial_ego["cos"] * dx + initial_ego["sin"] * dy
        np.testing.assert_array_equal(longitudinal, rollout.poses[:, 2, :, step, 0])
        ego_pose = transform_to_frame(simulator.history(all_rows).pose, history.pose)
        np.testing.assert_allclose(ego_pose, plans.poses(history)[:, 2, step], atol=1e-9)


def test_invalid_plans_raise_and_leave_state_unchanged():
    simulator = create_paper_simulator(2)
    initial_history = simulator.history()
    for progress in (np.full((2, 1, 6), np.nan), -np.ones((2, 1, 6)), np.ones((3, 1, 6)), np.ones((2, 2, 6))):
        with pytest.raises(InputError):
            simulator.step(Plans(progress, np.zeros_like(progress)))
    assert are_histories_equal(initial_history, simulator.history())


def test_run_logged_driver_equals_single_steps():
    scenario = open_source("paper")
    stepped, advanced = (Simulator(scenario.build(scenario.names("val", 3)), 2.0) for _ in range(2))
    step_counts = np.array([0, 7, 1000])  # the last exceeds the episode
    advanced.run_logged_driver(step_counts)
    expected = [stepped.history(np.arange(3)).agents]
    while len(stepped.get_active_episode_indices()):
        stepped.step()
        expected.append(stepped.history(np.arange(3)).agents)
    for index, step_count in enumerate(np.minimum(step_counts, len(expected) - 1)):
        np.testing.assert_array_equal(advanced.history(np.arange(3)).agents[index], expected[step_count][index])
