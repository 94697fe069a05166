"""Which agents react to the ego in each built-in scenario, and one analytically solved case per scenario."""

import re

import numpy as np
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.models import Oracle
from leaksim.plans import constant_acceleration
from leaksim.portable.enums import AgentType
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from leaksim.scenes import Scenario, list_builtin_scenarios, open_scenario

REACTIVE_GROUPS = {
    "paper": {"follower"},
    "quick-driver": {"follower"},
    "red-light": {"follower"},
    "stop-and-go": {"follower"},
    "cut-in": {"follower"},
    "bend": {"follower"},
    "dense": {"behind"},
    "lane-change": {"behind"},
    "merge": {"follower", "main"},
    "crossing": {"follower", "minor"},
    "crosswalk": {"follower"},
}
"""The vehicle groups of each scenario that react to at least one plan within the ego's lane."""
VEHICLE_LENGTH_M = 4.5
STANDSTILL_GAP_M = 2.5


def create_deterministic_scenario(name, replacements=None):
    """Return the built-in scenario `name` with each range at its midpoint, and no noise, delay or braking events.

    `replacements` maps substrings of the resulting TOML text to their replacements.
    """

    def replace_ranges_with_midpoints(line):
        if re.match(r"points|offsets|lasts|slows_to|station = \[(0, 650|10, 360)", line):
            return line
        return re.sub(r"\[(-?[\d.]+), (-?[\d.]+)\]", lambda match: str((float(match[1]) + float(match[2])) / 2), line)

    text = "\n".join(map(replace_ranges_with_midpoints, open_scenario(name).text.splitlines()))
    text = re.sub(r"^(noise|variation|wait|delay) = .*", "", text, flags=re.M)
    text = re.sub(r"^(\[drivers\..*)", r"\1\nnoise = 0\ndelay = 0", text, flags=re.M)
    for original, replacement in (replacements or {}).items():
        assert original in text
        text = text.replace(original, replacement)
    return Scenario(text, name)


def create_simulator(scenario, scene_names=("x",)):
    return RolloutConfig.create(scenario.config).create_simulator(scenario.build(scene_names))


def simulate_episode(scenario, policy=None):
    """Return the agent states of one episode of `scenario`, indexed by track name and time.

    `policy(history)` returns an acceleration or an (acceleration, offset) pair. None selects the logging driver.
    """
    simulator = create_simulator(scenario)
    states = {}
    while len(simulator.get_active_episode_indices()):
        history = simulator.history()
        for track, state in zip(simulator.scenes.tracks[0], simulator.state.agent_states[0], strict=True):
            states[track, history.time[0]] = {key: float(state[key]) for key in ("x", "y", "station", "speed")}
        plans = None
        if policy is not None:
            command = np.reshape(policy(history), (-1, 1)).astype(float)
            plans = constant_acceleration(history, *command)
        simulator.step(plans)
    return pd.DataFrame(states).T.sort_index()


def create_stop_policy(stop_station):
    def compute_acceleration(history):
        distance = stop_station - history.station[0]
        speed = history.speed[0]
        return -(speed**2) / (2 * max(distance, 1e-3)) if speed**2 > 3 * distance else 0.0

    return compute_acceleration


def compute_final_gap(states, leader, follower):
    return states.loc[leader, "station"].iloc[-1] - states.loc[follower, "station"].iloc[-1] - VEHICLE_LENGTH_M


@pytest.mark.parametrize("name", list_builtin_scenarios())
def test_only_reactive_groups_depend_on_ego_plan(name):
    scenario = open_scenario(name)
    simulator = create_simulator(scenario, scenario.names("val", 20))
    affected_tracks = set()
    for history, _ in simulator.iterate_logged_frames():
        poses = simulator.true_futures(constant_acceleration(history, [-8.0, -2.0, 0.0, 4.0])).poses
        affected_tracks |= set(history.tracks[(poses != poses[:, :1]).any(axis=(1, 3, 4))])
    assert {re.sub(r"-\d+$", "", track) for track in affected_tracks} == REACTIVE_GROUPS[name]


@pytest.mark.parametrize("name", list_builtin_scenarios())
def test_oracle_reaches_80_percent_of_logged_progress_without_at_fault_crashes(name):
    scenario = open_scenario(name)
    scenes = scenario.build(scenario.names("val", 15))
    rollout_config = RolloutConfig.create(scenario.config)
    logged_metrics, oracle_metrics = (
        compute_episode_metrics(run_closed_loop(scenes, rollout_config, model)) for model in (None, Oracle())
    )
    assert oracle_metrics["progress"].mean() >= 0.8 * logged_metrics["progress"].mean() > 100
    assert oracle_metrics["crash_at_fault"].sum() == 0


def test_paper_lead_ignores_braking_ego_and_follower_stops_behind_it():
    states = simulate_episode(create_deterministic_scenario("paper"), lambda history: -2)
    assert states.loc[("lead", 30), "x"] == pytest.approx(VEHICLE_LENGTH_M + 23.5 + 9.5 * 30)
    assert compute_final_gap(states, "ego", "follower") == pytest.approx(STANDSTILL_GAP_M, abs=0.4)


def test_quick_driver_adds_one_fifth_of_lead_acceleration_in_same_tick():
    ego_speeds = []
    for name in ("paper", "quick-driver"):
        simulator = create_simulator(create_deterministic_scenario(name, {'target_speed = "base"': "target_speed = 0"}))
        simulator.rewind(1)
        ego_speeds.append(simulator.state.agent_states["speed"][0, 0])
    assert ego_speeds[1] - ego_speeds[0] == pytest.approx(0.2 * -6 * 0.1)  # the lead brakes at its limit of 6 m/s²


def test_red_light_queue_waits_behind_stop_line_until_green():
    states = simulate_episode(create_deterministic_scenario("red-light"))
    states_before_green = states.xs(24.5, level=1)
    for queue_index, track in enumerate(["first", "queue-2", "queue-1", "ego"]):
        expected_x = 160 - queue_index * (VEHICLE_LENGTH_M + STANDSTILL_GAP_M)
        assert states_before_green.loc[track, "x"] == pytest.approx(expected_x, abs=1)
    assert states_before_green.loc["first", "speed"] == 0
    assert states.loc[("first", 26), "speed"] == pytest.approx(2 * (26 - 24.75), abs=0.11)


def test_stop_and_go_converges_to_idm_equilibrium_gap_without_braking_events():
    expected_gap = (STANDSTILL_GAP_M + 9 * 1.65) / np.sqrt(1 - (9 / 15) ** 4)
    states = simulate_episode(create_deterministic_scenario("stop-and-go"))
    assert compute_final_gap(states, "ego", "follower-1") == pytest.approx(expected_gap, abs=0.01)
    assert compute_final_gap(states, "first", "ahead-2") == pytest.approx(expected_gap, abs=0.01)


@pytest.mark.parametrize("acceleration", [-2, 0])
def test_cut_in_trajectory_is_independent_of_ego_acceleration(acceleration):
    states = simulate_episode(create_deterministic_scenario("cut-in"), lambda history: acceleration).loc["cutter"]
    fraction = (5.5 - 4.75) / 3
    smoothstep = fraction**2 * (3 - 2 * fraction)
    assert states.loc[[4.5, 5.5, 8], "y"].tolist() == pytest.approx([3.5, 3.5 * (1 - smoothstep), 0])
    assert states.loc[8, "x"] == pytest.approx(36 - 9.5 + 13.5 * 8)


@pytest.mark.parametrize("yields", [0, 1])
def test_lane_change_only_yielding_driver_reacts_before_ego_enters_its_lane(yields):
    scenario = create_deterministic_scenario("lane-change", {"yields = 0.5": f"yields = {yields}"})
    braking = simulate_episode(scenario, lambda history: -1)
    constant_speed = simulate_episode(scenario, lambda history: 0)
    assert constant_speed.loc[("ego", 4.5), "y"] + 1.9 < 3.5 - 0.1  # the boxes do not yet overlap laterally
    assert (braking.loc[("behind-1", 4.5), "x"] != constant_speed.loc[("behind-1", 4.5), "x"]) == yields
    assert (braking.loc["ego"].index[-1] > 10) == yields  # a non-yielding driver collides with the open-loop ego


def test_merge_main_road_traffic_ignores_ramp_and_stops_for_ego_in_its_lane():
    scenario = create_deterministic_scenario("merge")
    early_stop, late_stop, merged_stop = (
        simulate_episode(scenario, create_stop_policy(station)) for station in (70, 110, 200)
    )
    assert late_stop.loc["ego", "y"].max() == pytest.approx(-16 + 110 * 16 / np.hypot(160, 16), abs=0.05)
    assert early_stop.loc["main-4"].equals(late_stop.loc["main-4"])
    final_x = merged_stop.groupby(level=0).last()["x"]
    follower_x = final_x[final_x < final_x["ego"]].max()
    assert final_x["ego"] - follower_x - VEHICLE_LENGTH_M == pytest.approx(STANDSTILL_GAP_M, abs=0.5)
    assert final_x["main-4"] < final_x["ego"] < late_stop.loc["main-4", "x"].iloc[-1]


def test_crossing_blocked_intersection_stops_minor_road_but_not_major_road():
    scenario = create_deterministic_scenario(
        "crossing", {"station = -65.0": "station = -150", "station = -205.0": "station = -280"}
    )
    states = simulate_episode(scenario, create_stop_policy(190))
    assert states.loc[("major-1", 20), "y"] == pytest.approx(150 - 10 * 20)
    final_state = states.loc["minor-1"].iloc[-1]
    assert final_state["speed"] < 0.05
    assert final_state["y"] == pytest.approx(-(1.9 / 2 + STANDSTILL_GAP_M + VEHICLE_LENGTH_M / 2), abs=0.5)


def test_bend_ego_follows_arc_and_has_no_near_miss_with_parked_or_oncoming_vehicles():
    scenario = create_deterministic_scenario("bend")
    states = simulate_episode(scenario, create_stop_policy(110))
    turn_angle = np.arctan2(140, 80)
    arc_start = 120 - 120 * np.tan(turn_angle / 2)
    arc_angle = (110 - arc_start) / 120
    expected_position = arc_start + 120 * np.sin(arc_angle), 120 - 120 * np.cos(arc_angle)
    assert states.loc["ego", ["x", "y"]].iloc[-1].tolist() == pytest.approx(expected_position, abs=0.05)
    assert compute_final_gap(states, "ego", "follower") == pytest.approx(STANDSTILL_GAP_M, abs=0.4)
    trace = run_closed_loop(scenario.build(["x"]), RolloutConfig.create(scenario.config), None)
    assert compute_episode_metrics(trace)["near_miss_steps"][0] == 0


def test_dense_lane_reacts_only_after_ego_enters_it():
    scenario = create_deterministic_scenario("dense", {"station = 230.0": "station = 247"})
    logged = simulate_episode(scenario)
    lane_keep = simulate_episode(scenario, lambda history: -1)
    lane_change = simulate_episode(scenario, lambda history: (-1, 3.5))
    assert lane_keep.loc["left-13"].equals(logged.loc["left-13"])
    assert compute_final_gap(lane_keep, "ego", "behind-1") == pytest.approx(STANDSTILL_GAP_M, abs=0.4)
    # left-8 starts 19 m behind the ego.
    assert compute_final_gap(lane_change, "ego", "left-8") == pytest.approx(STANDSTILL_GAP_M, abs=0.4)
    assert lane_change.loc["left-7"].equals(logged.loc["left-7"])
    assert lane_change.loc["right-13"].equals(logged.loc["right-13"])


def test_crosswalk_logged_driver_both_yields_and_passes_first_without_at_fault_crashes():
    scenario = open_scenario("crosswalk")
    simulator = create_simulator(scenario, scenario.names("val", 60))
    scenes = simulator.scenes
    is_walking = (scenes.agent_params["agent_type"][0] == AgentType.PEDESTRIAN) & (scenes.tracks[0] != "bystander")
    speeds = np.diff(scenes.tick_values.reshape(60, len(is_walking), -1)[:, is_walking]) / 0.1
    assert 1 <= speeds.min() < speeds.max() <= 1.8
    has_yielded, has_passed_first = np.zeros((2, 60), dtype=bool)
    for _ in simulator.iterate_logged_frames(0.5):
        ego, pedestrians = simulator.state.agent_states[:, :1], simulator.state.agent_states[:, is_walking]
        distances_m, stations = pedestrians["x"] - ego["x"], pedestrians["station"]
        has_yielded |= ((abs(distances_m - 10) < 8) & (abs(stations) < 1) & (ego["speed"] < 4)).any(axis=1)
        has_passed_first |= ((abs(distances_m) < 3) & (abs(stations + 7) < 5)).any(axis=1)
    assert min(has_yielded.mean(), has_passed_first.mean()) > 0.4
    scenes = scenario.build(scenario.names("val", 1000))
    metrics = compute_episode_metrics(run_closed_loop(scenes, RolloutConfig.create(scenario.config), None))
    assert metrics["crash_at_fault"].sum() == 0


def test_type_sets_default_size_and_training_hash():
    text = 'drivers.a.desired_speed = 9\nego.driver = "a"\n[[vehicles]]\nname = "b"\nstation = 20\nwidth = 1\n'
    cyclist = Scenario(text + 'type = "cyclist"')
    params = cyclist.build(["x"]).agent_params[0, 1]
    assert (params["agent_type"], params["length"], params["width"]) == (AgentType.CYCLIST, 2, 1)
    assert cyclist.training_hash != Scenario(text + "length = 2").training_hash
    assert Scenario(text + 'type = "vehicle"').training_hash == Scenario(text).training_hash
    with pytest.raises(InputError, match=r"vehicles\[0\].*static_object"):
        Scenario(text + 'type = "static_object"\ndriver = "a"')
    with pytest.raises(InputError, match=r"vehicles\[0\].type"):
        Scenario(text + 'type = "horse"')


def test_scenarios_command_lists_names_and_prints_loadable_file(capsys, tmp_path):
    assert main(["scenarios"]) == 0
    assert set(REACTIVE_GROUPS) <= set(capsys.readouterr().out.split())
    assert main(["scenarios", "merge"]) == 0
    path = tmp_path / "custom.toml"
    path.write_text(capsys.readouterr().out)
    assert open_scenario(path).identity == open_scenario("merge").identity
