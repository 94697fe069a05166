import itertools
from dataclasses import replace

import numpy as np
import pygame
import pytest
import shapely

from leaksim.plans import constant_acceleration
from leaksim.portable.enums import AgentType, SignalState
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.render import EnvRenderer, env, theme
from leaksim.render.canvas import AgentStyle, Canvas, convert_surface_to_array
from leaksim.render.roads import build_road_geometry
from leaksim.render.signals import draw_signal_icon
from leaksim.rollout import RolloutConfig
from tests.render.helpers import open_straight_log


def draw_brightness_mask(draw):
    surface = pygame.Surface((40, 40), depth=32)
    draw(Canvas(surface))
    return convert_surface_to_array(surface).max(axis=-1) > 200


def assert_masks_differ(masks):
    assert min((first != second).sum() for first, second in itertools.combinations(masks, 2)) >= 8


def test_agent_types_differ_in_shape_and_stay_visible_when_small():
    def draw_agent(agent_type, length_px, width_px):
        style = AgentStyle((255, 255, 255))
        return draw_brightness_mask(
            lambda canvas: canvas.draw_agent((20, 20), 0, length_px, width_px, style, agent_type)
        )

    assert_masks_differ([draw_agent(agent_type, 24, 12) for agent_type in AgentType])
    assert all(draw_agent(agent_type, 1, 1).any() for agent_type in AgentType)
    assert draw_agent(AgentType.PEDESTRIAN, 1, 1).sum() > 40


def test_signal_states_differ_without_hue():
    assert_masks_differ(
        [draw_brightness_mask(lambda canvas, s=state: draw_signal_icon(canvas, (20, 20), s)) for state in SignalState]
    )


@pytest.fixture(scope="module")
def log():
    return open_straight_log()


def test_signal_is_drawn_in_its_current_state(log):
    states = np.zeros((1, 2, 200), dtype=np.uint8)
    states[0, 0, :25], states[0, 0, 25:] = SignalState.RED, SignalState.GREEN
    signals = np.array([[[40.0, 6.0, 0.0, np.inf], [0.0, 0.0, 0.0, 0.0]]])
    scene = replace(log.build(log.names("val")), signals=signals, signal_states=states)
    assert len(build_road_geometry(scene, log).signals.poses) == 1
    simulator = RolloutConfig.create(log.config).create_simulator(scene)
    for _ in range(4):
        frame = EnvRenderer("rgb_array").render(simulator).astype(int)
        lit_states = [
            state
            for state, lamp in theme.SIGNAL_LAMPS.items()
            if lamp.shape != "ring" and (np.abs(frame - lamp.color) < 4).all(axis=-1).any()
        ]
        assert lit_states == [SignalState.RED if simulator.state.episodes["tick"][0] < 25 else SignalState.GREEN]
        simulator.step()


def test_map_is_cropped_to_route_and_paved_along_its_lanes(log):
    crosswalk = np.array([[30.0, -4], [33, -4], [35, 4], [32, 4], [30, -4]])
    vector_map = VectorMap(
        lanes=(np.array([[0.0, 3], [90, 3]]), np.array([[5000.0, 0], [5090, 0]])),
        lane_successors=((1,), ()),
        road_boundaries=(np.array([[-9000.0, 5], [9000, 5]]),),
        crosswalks=(crosswalk, crosswalk + 5000),
    )
    scene = replace(log.build(log.names("val")), maps=np.array([LazyMap(lambda: vector_map, "")]))
    road = build_road_geometry(scene, log)
    assert road.drivable_area.bounds == pytest.approx((-1.75, 1.25, 91.75, 4.75), abs=0.2)
    assert 200 <= np.abs(road.road_boundaries).max() < 500
    stripes = shapely.polygons(road.crosswalk_stripes)
    assert shapely.Polygon(crosswalk).buffer(0.3).contains(shapely.union_all(stripes))
    assert shapely.area(stripes).sum() == pytest.approx(12, rel=0.15)


def test_road_end_label_is_drawn_only_after_truncation(log, monkeypatch):
    labels = []
    monkeypatch.setattr(env, "draw_end_label", lambda canvas, camera, label: labels.append(label.text))
    simulator = RolloutConfig.create(log.config).create_simulator(log.build(log.names("val")))
    renderer = EnvRenderer("rgb_array")
    while len(simulator.get_active_episode_indices()):
        simulator.step(constant_acceleration(simulator.history(), [3.0]))
        renderer.render(simulator)
    assert labels == ["truncated: the known road ends"]
