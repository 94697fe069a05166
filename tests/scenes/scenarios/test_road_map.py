"""The maps of scenarios, against the coordinates in their files."""

import pickle

import numpy as np
import pytest
import shapely

from leaksim.portable.enums import AgentType
from leaksim.scenes import Scenario, list_builtin_scenarios, open_scenario
from tests.scenes.scenarios.test_builtin_scenarios import create_simulator


@pytest.mark.parametrize("name", list_builtin_scenarios())
def test_vehicles_stay_in_drivable_area_and_ego_near_a_lane(name):
    scenario = open_scenario(name)
    vector_map, simulator = scenario.get_map("x"), create_simulator(scenario, scenario.names("val", 3))
    area = shapely.union_all([shapely.Polygon(rings[0], rings[1:]) for rings in vector_map.drivable_areas])
    lanes = shapely.MultiLineString(vector_map.lanes)
    is_vehicle = simulator.scenes.agent_params["agent_type"] == AgentType.VEHICLE
    for history, _ in simulator.iterate_logged_frames(5.0):
        states = simulator.state.agent_states[is_vehicle]
        assert shapely.contains_xy(area, states["x"], states["y"]).all()
        assert shapely.distance(lanes, shapely.points(history.pose[:, :2])).max() < 0.15


def test_map_is_shared_lazy_picklable_and_independent_of_seed():
    scenario = open_scenario("crosswalk")
    scenes = scenario.build(["a", "b"], seed=1)
    assert scenes.maps[0] is scenes.maps[1] is scenario.build(["c"], seed=2).maps[0]
    assert "vector_map" not in vars(scenes.maps[0])
    restored_map = pickle.loads(pickle.dumps(scenes)).maps[0].vector_map
    bounds = sorted(shapely.Polygon(outline).bounds for outline in restored_map.crosswalks)
    assert np.array(bounds) == pytest.approx(
        np.array([(x - 2.2, -1.75, x + 2.2, 1.75) for x in (70, 140, 210)]), abs=0.05
    )


def test_red_light_has_one_divider_and_a_stop_line_per_lane():
    vector_map = open_scenario("red-light").get_map("x")
    assert sorted(lane[0, 1] for lane in vector_map.lanes) == [0, 3.5]
    assert [np.median(line[:, 1]) for line in vector_map.lane_boundaries] == pytest.approx([1.75])
    assert sorted(line.tolist() for line in vector_map.stop_lines) == [
        [[162.25, -1.75], [162.25, 1.75]],
        [[162.25, 1.75], [162.25, 5.25]],
    ]
    assert not vector_map.crosswalks


def test_ramp_and_main_lane_share_a_successor_and_crossing_lanes_have_none():
    vector_map = open_scenario("merge").get_map("x")
    ramp_index = np.argmin([lane[0, 1] for lane in vector_map.lanes])
    [successor_index] = vector_map.lane_successors[ramp_index]
    assert vector_map.lanes[successor_index][:, 1] == pytest.approx(0, abs=1e-6)
    assert vector_map.lane_successors.count((successor_index,)) == 2
    assert open_scenario("crossing").get_map("x").lane_successors == ((), (), ())


def test_pedestrian_along_the_road_adds_no_lane_or_crosswalk():
    scenario = Scenario(
        'drivers.a.desired_speed = 9\nscripts.walk.target_speed = 1\nego.driver = "a"\n'
        'vehicles = [{ name = "p", type = "pedestrian", script = "walk", station = 20, offset = -1 }]'
    )
    assert len(scenario.get_map("x").lanes) == 1
    assert not scenario.get_map("x").crosswalks
