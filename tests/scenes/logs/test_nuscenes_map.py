import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from leaksim.errors import InputError
from leaksim.scenes.logs import open_log
from leaksim.scenes.logs.nuscenes_map import open_maps
from tests.scenes.logs.nuscenes_expansion import LOCATION, make_expansion, read_expansion, write_expansion
from tests.scenes.logs.test_nuscenes import write_nuscenes_root


@pytest.mark.parametrize("seed", range(5))
def test_lanes_run_from_start_pose_to_end_pose(tmp_path, seed):
    expansion = make_expansion(seed)
    lanes = read_expansion(tmp_path, expansion).lanes
    for lane, record in zip(lanes, expansion["lane"] + expansion["lane_connector"], strict=True):
        paths = expansion["arcline_path_3"][record["token"]]
        np.testing.assert_allclose(lane[[0, -1]], [paths[0]["start_pose"][:2], paths[-1]["end_pose"][:2]], atol=1e-8)
        spacings_m = np.linalg.norm(np.diff(lane, axis=0), axis=1)
        assert 0.5 < spacings_m.min() <= spacings_m.max() < 1 + 1e-9


def test_road_boundaries_omit_shared_edge_and_include_hole(tmp_path):
    boundaries = read_expansion(tmp_path, make_expansion()).road_boundaries
    assert [shapely.LineString(ring).bounds for ring in boundaries] == [(90, -50, 110, 200), (92, 10, 95, 20)]
    assert all((ring[0] == ring[-1]).all() for ring in boundaries)


def test_every_polygon_with_null_token_is_read_once(tmp_path):
    expansion = make_expansion()
    expansion["polygon"][1]["token"] = None
    expansion["drivable_area"] = [{"polygon_tokens": [None]}] * 2
    assert [outline[0, 1] for outline, *_ in read_expansion(tmp_path, expansion).drivable_areas] == [-50, 40]


def test_scenes_input_forms_and_pickles_share_one_map(tmp_path, monkeypatch):
    root = write_nuscenes_root(tmp_path / "data")
    identity_without_map = open_log(root).identity
    write_expansion(root, make_expansion())
    monkeypatch.chdir(root / "v1.0-trainval")
    logs = [open_log(data) for data in (root, ".", SimpleNamespace(dataroot=str(root), version="v1.0-trainval"))]
    logs.append(pickle.loads(pickle.dumps(logs[0])))
    vector_maps = [log.get_map(name) for log in logs for name in ("scene-0001", "scene-0003")]
    assert len(vector_maps[0].lanes) == 25
    assert all(vector_map is vector_maps[0] for vector_map in vector_maps)
    assert logs[0].identity != identity_without_map
    assert not any("no map" in note for note in logs[0].notes)


@pytest.mark.parametrize(
    ("removed_tables", "expected_lane_count"),
    [(("version", "arcline_path_3", "connectivity", "lane_connector"), 0), (("lane_connector",), 25)],
)
def test_older_version_is_read_from_maps_directory(tmp_path, removed_tables, expected_lane_count):
    write_expansion(
        tmp_path, {name: rows for name, rows in make_expansion().items() if name not in removed_tables}, "maps"
    )
    map_by_location, notes = open_maps(tmp_path, [LOCATION])
    vector_map = map_by_location[LOCATION].vector_map
    assert (len(vector_map.lanes), len(vector_map.drivable_areas)) == (expected_lane_count, 2)
    assert ["version 1.2 or later" in note for note in notes] == ([] if expected_lane_count else [True])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"node": []}, r"seaport\.json refers to the token 'node"),
        ({"polygon": 3}, r"seaport\.json is truncated or is not a nuScenes map.*polygon"),
        ({"arcline_path_3": {"north": [{"radius": 0}]}}, "radius"),
    ],
)
def test_invalid_map_is_rejected(tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        read_expansion(tmp_path, make_expansion() | tables)


def test_map_that_changes_before_first_use_is_rejected(tmp_path):
    write_expansion(tmp_path, make_expansion(0))
    lazy_map = open_maps(tmp_path, [LOCATION])[0][LOCATION]
    write_expansion(tmp_path, make_expansion(1))
    with pytest.raises(InputError, match="changed after the log was opened"):
        _ = lazy_map.vector_map
