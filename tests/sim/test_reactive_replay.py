"""Reactive replay: logged agents brake for an ego that deviates from its log."""

import numpy as np
import pandas as pd
import pytest

from leaksim.log_options import LogOptions
from leaksim.plans import constant_acceleration
from leaksim.rollout import RolloutConfig
from leaksim.scenes.logs import open_log
from leaksim.studies import leak


def create_log_simulator(data, traffic):
    log = open_log(data, LogOptions(traffic=traffic))
    return RolloutConfig.create(log.config).create_simulator(log.build(log.names("val")))


def create_platoon_tracks():
    """Return the tracks of five vehicles at 8 m/s, with gaps far below the reactive driver's desired gap."""
    times_s = np.arange(0, 25, 0.5)
    shared_columns = {"scene": "s", "time": times_s, "heading": 0.0, "length": 4.0, "width": 2.0}
    initial_positions = {"ego": (0, 0), "lead": (9, 0), "second": (-14, 0), "third": (-28, 0), "adjacent": (-8, 3.5)}
    return pd.concat(
        pd.DataFrame(shared_columns | {"track": track, "x": x + 8 * times_s, "y": y})
        for track, (x, y) in initial_positions.items()
    )


def simulate_final_positions(traffic, ego_acceleration):
    """Return the final x of each track of the platoon, with the ego at a constant `ego_acceleration`."""
    simulator = create_log_simulator(create_platoon_tracks(), traffic)
    while len(simulator.get_active_episode_indices()):
        simulator.step(constant_acceleration(simulator.history(), [ego_acceleration]))
    return dict(zip(simulator.scenes.tracks[0], simulator.state.agent_states["x"][0], strict=True))


def measure_true_betas(traffic):
    """Return the platoon's true β by agent role, for slower plans at a horizon of 3 s."""
    log = open_log(create_platoon_tracks(), LogOptions(traffic=traffic))
    table = leak("constant-velocity", data=log, progress=False).leak
    rows = table.query("protocol == 'probe' and plans == 'slower' and horizon == 3")
    return rows.set_index("relation")["true_beta"]


def test_stopped_ego_stops_only_its_followers():
    replay, reactive = (simulate_final_positions(traffic, -2.0) for traffic in ("replay", "reactive"))
    assert reactive["ego"] == pytest.approx(8 * 1.5 + 8**2 / (2 * 2))
    assert reactive["ego"] - reactive["second"] - 4 == pytest.approx(2.5, abs=0.6)
    assert reactive["second"] - reactive["third"] - 4 == pytest.approx(2.5, abs=0.6)
    assert (reactive["lead"], reactive["adjacent"]) == (replay["lead"], replay["adjacent"])
    assert replay["second"] > replay["ego"]


def test_follower_true_beta_is_defined_only_for_reactive_replay():
    assert np.isnan(measure_true_betas("replay")["follower"])
    reactive_betas = measure_true_betas("reactive")
    assert reactive_betas["follower"] > 0.1
    assert reactive_betas["lead"] == 0


def test_reactive_replay_equals_replay_while_ego_follows_real_log(data_directory):
    path = data_directory / "nuscenes_tracks.csv.gz"
    replay, reactive = (create_log_simulator(path, traffic) for traffic in ("replay", "reactive"))
    while len(replay.get_active_episode_indices()):
        logged = replay.true_futures()
        np.testing.assert_array_equal(reactive.true_futures().poses, logged.poses)
        expected_poses = replay.true_futures(logged.plans).poses
        np.testing.assert_array_equal(reactive.true_futures(logged.plans).poses, expected_poses)
        replay.step()
        reactive.step()
