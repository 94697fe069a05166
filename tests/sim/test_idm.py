"""The engine's IDM drivers against a pure-Python implementation of the paper's car-following law."""

import numpy as np

from leaksim.scenes import open_scenario
from leaksim.sim import Simulator

EGO_INDEX, LEAD_INDEX, FOLLOWER_INDEX = range(3)
TICK_COUNT = 420


def simulate_reference_driver(params, noise, leader_trajectory, mimicry):
    """Return the (station, speed, acceleration) at each tick of a driver behind `leader_trajectory`."""
    trajectory = [(params["station"], params["speed"], 0.0)]
    for tick in range(TICK_COUNT):
        station, speed, _ = trajectory[tick]
        observed_tick = max(tick - round(params["delay"] * 10), 0)
        leader_station, leader_speed, leader_acceleration = leader_trajectory[observed_tick]
        gap = leader_station - trajectory[observed_tick][0] - 4.5
        desired_gap = 2.5 + max(speed * params["headway"] + speed * (speed - leader_speed) / (2 * 6**0.5), 0)
        acceleration = 2 * (1 - (speed / params["desired_speed"]) ** 4 - (desired_gap / gap) ** 2) + noise[tick]
        acceleration += params["anticipation"] * min(leader_acceleration, 0) + mimicry * leader_trajectory[tick + 1][2]
        next_speed = max(speed + 0.1 * np.clip(acceleration, -8, 3), 0)
        trajectory.append((station + 0.1 * next_speed, next_speed, (next_speed - speed) / 0.1))
    return trajectory


def test_logged_episode_matches_reference_implementation():
    scenes = open_scenario("quick-driver").build(["any"])
    agent_params, tick_values = scenes.agent_params[0], scenes.tick_values.reshape(scenes.tracks.size, -1)
    lead_stations = tick_values[LEAD_INDEX]
    lead_speeds = np.r_[agent_params["speed"][LEAD_INDEX], np.diff(lead_stations) / 0.1]
    lead = list(zip(lead_stations, lead_speeds, np.r_[0, np.diff(lead_speeds) / 0.1], strict=True))
    ego = simulate_reference_driver(agent_params[EGO_INDEX], tick_values[EGO_INDEX], lead, mimicry=0.2)
    follower = simulate_reference_driver(agent_params[FOLLOWER_INDEX], tick_values[FOLLOWER_INDEX], ego, mimicry=0)

    simulator = Simulator(scenes, 2.0)
    while len(simulator.get_active_episode_indices()):
        simulator.step()

    final_stations = simulator.state.agent_states["station"][0, [EGO_INDEX, FOLLOWER_INDEX]]
    np.testing.assert_allclose(final_stations, [ego[TICK_COUNT][0], follower[TICK_COUNT][0]], atol=1e-6)
