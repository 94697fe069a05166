import json

import numpy as np
import pytest
import shapely

from leaksim.errors import InputError
from leaksim.scenes.logs import read_tracks
from leaksim.scenes.logs.argoverse_map import read_map


def make_points(*points):
    return [{"x": x, "y": y, "z": 5} for x, y in points]


def make_lane(left, right, lane_type="VEHICLE", successors=(), left_mark="NONE"):
    return {
        "left_lane_boundary": make_points(*left),
        "right_lane_boundary": make_points(*right),
        "left_lane_mark_type": left_mark,
        "right_lane_mark_type": "NONE",
        "lane_type": lane_type,
        "successors": successors,
    }


def test_map_elements_match_archive(tmp_path):
    archive = {
        "lane_segments": {
            "5": make_lane([(0, -4), (9, -4)], [(0, -5), (9, -5)], "BIKE", left_mark="SOLID_WHITE"),
            "7": make_lane([(0, 0), (1, 0), (9, 0)], [(0, -4), (9, -4)], "BUS", (5, 9, 404), "SOLID_YELLOW"),
            "8": make_lane([(9, 0), (1, 0), (0, 0)], [(9, 4), (0, 4)], left_mark="SOLID_YELLOW"),
            "9": make_lane([(9, 0)], [(9, -4), (45, -4)]),
        },
        "drivable_areas": {
            str(left): {"area_boundary": make_points((left, -5), (left + 9, -5), (left + 9, 4), (left, 4))}
            for left in (0, 9)
        },
        "pedestrian_crossings": {"1": {"edge1": make_points((2, -5), (2, 4)), "edge2": make_points((5, -5), (5, 4))}},
    }
    (tmp_path / "map.json").write_text(json.dumps(archive))
    vector_map = read_map(tmp_path / "map.json")
    np.testing.assert_allclose(vector_map.lanes[0], [(x, -2) for x in range(10)])
    np.testing.assert_allclose(vector_map.lanes[2], [(x, -2) for x in range(9, 28)])
    assert vector_map.lane_successors == ((2,), (), ())
    assert [line[:, 1].tolist() for line in vector_map.lane_boundaries] == [[-4, -4], [0, 0, 0]]
    assert [shapely.LineString(line).length for line in vector_map.road_boundaries] == [54]
    assert vector_map.crosswalks[0].tolist() == [[2, -5], [2, 4], [5, 4], [5, -5], [2, -5]]


def test_lane_without_boundary_is_rejected(tmp_path):
    archive = {"lane_segments": {"1": make_lane([], [(0, 0), (1, 0)])}, "drivable_areas": {}}
    (tmp_path / "map.json").write_text(json.dumps(archive))
    with pytest.raises(InputError, match=r"map\.json cannot be read.*left_lane_boundary"):
        read_map(tmp_path / "map.json")


def test_centerlines_match_those_in_forecasting_map(data_directory):
    (path,) = (data_directory / "argoverse2/forecasting").rglob("log_map_archive_*.json")
    records = [lane for lane in json.loads(path.read_bytes())["lane_segments"].values() if lane["lane_type"] != "BIKE"]
    for lane, record in zip(read_map(path).lanes, records, strict=True):
        expected_points = shapely.points([(point["x"], point["y"]) for point in record["centerline"]])
        assert shapely.distance(shapely.LineString(lane), expected_points).max() < 0.2


@pytest.mark.parametrize("dataset", ["sensor", "forecasting"])
def test_real_lanes_connect_and_moving_vehicles_follow_them(data_directory, dataset):
    directory = data_directory / "argoverse2" / dataset
    vector_map = read_map(*directory.rglob("log_map_archive_*.json"))
    lanes = vector_map.lanes
    gaps_m = [
        np.linalg.norm(lanes[index][0] - lane[-1])
        for lane, successors in zip(lanes, vector_map.lane_successors, strict=True)
        for index in successors
    ]
    assert len(gaps_m) > 20
    assert max(gaps_m) < 0.1
    assert all(shapely.Polygon(outline).is_valid for outline in vector_map.crosswalks)
    tracks = read_tracks(directory)
    tracks = tracks[tracks["length"] > 3].sort_values("time")
    changes = tracks.groupby("track", observed=True)[["x", "y", "time"]].diff(10)  # 1 s, to exclude jitter
    is_mapped = shapely.contains_xy(shapely.MultiLineString(lanes).envelope, tracks["x"], tracks["y"])
    moving_rows = tracks[is_mapped & (np.hypot(changes["x"], changes["y"]) > 3 * changes["time"])]
    starts, edges = (
        np.concatenate([lane[:-1] for lane in lanes]),
        np.concatenate([np.diff(lane, axis=0) for lane in lanes]),
    )
    distances_m = np.linalg.norm(moving_rows[["x", "y"]].to_numpy()[:, None] - (starts + edges / 2), axis=-1)
    is_aligned = np.cos(moving_rows["heading"].to_numpy()[:, None] - np.arctan2(edges[:, 1], edges[:, 0])) > 0.85
    assert ((distances_m < 2) & is_aligned).any(axis=1).mean() > 0.8
