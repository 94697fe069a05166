import numpy as np
import pytest
import shapely

from leaksim.portable.enums import AgentType
from leaksim.render import EnvRenderer, theme
from leaksim.render.roads import build_road_geometry
from leaksim.render.traffic import TrafficState
from leaksim.scenes import list_builtin_scenarios, open_source
from tests.render.helpers import create_first_scene_simulator


def assert_agents_on_road(road, traffic):
    assert shapely.contains_xy(
        road.drivable_area, *traffic.poses[traffic.is_present & (traffic.agent_types == AgentType.VEHICLE), :2].T
    ).all()


@pytest.mark.parametrize("scenario", list_builtin_scenarios())
def test_scenario_agents_stay_on_road_and_frames_change(scenario):
    source = open_source(scenario)
    simulator = create_first_scene_simulator(source)
    road = build_road_geometry(simulator.scenes, source)
    renderer = EnvRenderer("rgb_array")
    first_frame = renderer.render(simulator, 0, source)
    while len(simulator.get_active_episode_indices()):
        simulator.step()
        assert_agents_on_road(road, TrafficState.from_simulator(simulator))
    last_frame = renderer.render(simulator, 0, source)
    assert first_frame.dtype == np.uint8
    assert first_frame.shape == last_frame.shape
    assert (first_frame != last_frame)[40:].any()
    assert all((first_frame == color).all(axis=-1).sum() > 100 for color in (theme.EGO_COLOR, theme.ROAD_COLOR))


@pytest.mark.parametrize("path", ["nuscenes-mini", "argoverse2/sensor", "argoverse2/forecasting"])
def test_log_road_matches_map_or_else_covers_tracks(data_directory, path):
    source = open_source(data=data_directory / path)
    simulator = create_first_scene_simulator(source)
    road = build_road_geometry(simulator.scenes, source)
    traffic = TrafficState.from_simulator(simulator)
    if vector_map := source.get_map(simulator.scenes.names[0]):
        expected = shapely.union_all([shapely.Polygon(outline) for (outline,) in vector_map.drivable_areas])
        difference = road.drivable_area.symmetric_difference(expected)
        assert difference.intersection(shapely.Point(traffic.poses[0, :2]).buffer(190)).area < 0.01 * expected.area
        assert len(road.crosswalk_stripes)
        assert len(road.lane_markings)
    else:
        assert_agents_on_road(road, traffic)
    assert road.drivable_area.contains(shapely.Point(traffic.poses[0, :2]))
    frame = EnvRenderer("rgb_array").render(simulator, 0, source)
    assert (frame == theme.ROAD_COLOR).all(axis=-1).mean() > 0.1
