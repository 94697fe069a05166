"""The map and the agent types that a model reads from a `History`."""

import pickle
from functools import partial

import numpy as np
import pytest
import shapely

from leaksim.geometry import transform_from_frame
from leaksim.models import FromFunction
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.sim import AgentType, MapElementType
from tests.helpers import create_paper_simulator
from tests.scenes.logs.drives import build_scene, make_arc_track, make_times
from tests.scenes.logs.tracks import make_table, make_track

TIMES = make_times(8)


def create_history(vector_map):
    ego = make_arc_track("ego", 20, 8, TIMES).assign(category="car")
    cone = make_track("cone", 5, -5, times=TIMES, category="traffic_cone", length=0.3, width=0.3)
    scene, config = build_scene(make_table(ego, cone, location="boston"), vector_map)
    return config.create_simulator(scene).history()


@pytest.mark.parametrize("seed", range(4))
def test_map_polylines_cover_the_map_within_the_radius(seed):
    rng = np.random.default_rng(seed)
    lanes, crosswalks = (
        tuple(rng.uniform(-60, 60, (count, 1, 2)) + rng.normal(0, 25, (count, 2, 2))) for count in (30, 10)
    )
    history = create_history(VectorMap(lanes, ((),) * 30, crosswalks=crosswalks))
    points, types, valid = history.get_map_polylines(radius_m=40)
    assert valid.all()
    assert np.linalg.norm(np.diff(points, axis=2), axis=-1).max() <= 1 + 1e-9
    assert (np.diff(np.linalg.norm(points[0], axis=-1).min(axis=1)) >= -1e-9).all()
    world_points, disc = transform_from_frame(points, history.pose)[0], shapely.Point(history.pose[0, :2]).buffer(39)
    for element_type, polylines in ((MapElementType.LANE_CENTERLINE, lanes), (MapElementType.CROSSWALK, crosswalks)):
        expected = shapely.multilinestrings(polylines)
        actual = shapely.multilinestrings(world_points[types[0] == element_type])
        assert expected.buffer(1e-6).contains(actual)
        assert actual.buffer(1e-6).contains(expected.intersection(disc))


def test_scene_without_a_map_or_signals_gives_empty_arrays():
    history = create_history(None)
    assert history.get_map_polylines().points.shape == (1, 0, 20, 2)
    assert history.get_signal_states().states.shape == (1, 0, 4)
    assert (history.agent_types.tolist(), history.locations.tolist()) == ([[AgentType.STATIC_OBJECT]], ["boston"])
    assert not create_paper_simulator().history().agent_types.any()


def test_map_is_shared_and_read_only():
    vector_map = VectorMap(stop_lines=(np.array([[10.0, 0], [10, 4]]),))
    history, maps = create_history(vector_map), []

    def record_map(scene, plan):
        maps.append((scene.maps.vector_map, scene.get_map_polylines(radius_m=30).points.shape))
        return np.zeros((1, len(plan), 2))

    FromFunction(record_map).predict(history.take(np.array([0])), np.zeros((1, 2, 6, 3)))
    assert maps == [(vector_map, (1, 20, 2))] * 2
    with pytest.raises(ValueError, match="read-only"):
        vector_map.stop_lines[0][0] = 0


def test_pickled_map_holds_only_its_loader():
    lazy_map = LazyMap(partial(VectorMap), "empty")
    size = len(pickle.dumps(lazy_map))
    assert lazy_map.vector_map.lanes == ()
    assert len(pickle.dumps(lazy_map)) == size
