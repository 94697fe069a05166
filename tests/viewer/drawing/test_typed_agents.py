import numpy as np
import pygame

from leaksim.portable.enums import AgentType
from leaksim.render.canvas import Canvas
from leaksim.scenes import Scenario
from leaksim.viewer.drawing.legend import create_legend_rows
from tests.render.helpers import open_straight_log
from tests.viewer.helpers import create_computed_session, create_session_at_start

MODEL_OPTIONS = {"model": "constant-velocity", "causal": "constant-velocity"}


def get_scene_legend_labels(session):
    rows = create_legend_rows(Canvas(pygame.Surface((8, 8))), session.build_view(0))
    return [entry.label for row in rows[2:] for entry in row[1:]]


def test_legend_lists_only_elements_of_scene():
    assert get_scene_legend_labels(create_session_at_start(**MODEL_OPTIONS)) == []
    labels = get_scene_legend_labels(create_session_at_start(scenario="crosswalk", **MODEL_OPTIONS))
    assert labels[:2] == ["pedestrian", "crosswalk"]


def test_static_objects_do_not_become_or_displace_lead(tmp_path):
    text = '[drivers.d]\ndesired_speed = 10\n[ego]\ndriver = "d"\n[planner]\ntakeover = 1.5\n'
    text += '[[vehicles]]\nname = "lead"\ndriver = "d"\nstation = 78\n'
    cone_text = (
        '[[vehicles]]\nname = "cone{}"\ntype = "static_object"\nstation = {}\noffset = 1.6\nlength = 0.5\nwidth = 0.5\n'
    )
    text += "".join(cone_text.format(index, 20 + 0.6 * index) for index in range(100))
    overlay = create_session_at_start(scenario=Scenario(text), **MODEL_OPTIONS).timelines[0].steps[0].overlay
    assert overlay.agent_types[overlay.lead_index] == AgentType.VEHICLE
    assert np.count_nonzero(overlay.agent_types == AgentType.STATIC_OBJECT) == 39


def test_episode_truncated_at_road_end_is_labelled():
    session = create_computed_session(data=open_straight_log(), **MODEL_OPTIONS)
    session.set_manual_control((3.0, 0.0))
    session.seek_to(session.episode.time_range_s[1])
    session.run_pending_jobs()
    session.seek_to(session.end_time_s - 0.1)
    assert session.build_view(0).panels[0].end_label is None
    session.seek_to(session.end_time_s)
    view = session.build_view(0)
    assert view.panels[0].end_label.text == "truncated: the known road ends"
    assert 0 <= view.road.end_pose[0] - view.panels[0].traffic.poses[0, 0] < 3
