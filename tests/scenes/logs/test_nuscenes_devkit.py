"""Comparison of the nuScenes reader with nuscenes-devkit. Skipped if the devkit is not installed."""

import json
import shutil
from importlib.resources import files

import numpy as np
import pytest
import shapely

from leaksim.geometry import wrap_angle
from leaksim.scenes.logs import open_log, read_tracks
from tests.scenes.logs.nuscenes_expansion import LOCATION, make_expansion, read_expansion

pytest.importorskip("nuscenes", reason="nuscenes-devkit is not installed")

from nuscenes import NuScenes
from nuscenes.eval.common.utils import quaternion_yaw
from nuscenes.map_expansion.arcline_path_utils import discretize_lane
from nuscenes.map_expansion.map_api import NuScenesMap
from nuscenes.utils.splits import create_splits_scenes
from pyquaternion import Quaternion


def add_sweeps_and_cameras(directory):
    """Insert sweep and camera rows with the same sample but different poses around each lidar key frame."""
    tables = {path.stem: json.loads(path.read_text()) for path in directory.glob("*.json")}
    camera_sensor_tokens = {sensor["token"] for sensor in tables["sensor"] if sensor["modality"] == "camera"}
    camera_token = next(
        row["token"] for row in tables["calibrated_sensor"] if row["sensor_token"] in camera_sensor_tokens
    )
    rows = []
    for key_frame in tables["sample_data"]:
        overrides = [{"is_key_frame": False}, {"calibrated_sensor_token": camera_token}] * 2
        for index, override in enumerate(overrides):
            token, timestamp_us = f"{key_frame['token']}{index}", key_frame["timestamp"] + 9000 * (index - 1.5)
            pose = {
                "token": token,
                "timestamp": int(timestamp_us),
                "rotation": [1, 0, 0, 0],
                "translation": [index, 9, 0],
            }
            tables["ego_pose"].append(pose)
            rows += [key_frame | override | {"token": token, "ego_pose_token": token, "timestamp": int(timestamp_us)}]
            if index == 1:
                rows.append(key_frame)
    (directory / "sample_data.json").write_text(json.dumps(rows))
    (directory / "ego_pose.json").write_text(json.dumps(tables["ego_pose"]))


@pytest.fixture(params=["unmodified", "with sweeps and cameras"])
def devkit(request, data_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKSIM_CACHE", str(tmp_path / "cache"))
    root = shutil.copytree(data_directory / "nuscenes-mini", tmp_path / "mini", copy_function=shutil.copyfile)
    if request.param != "unmodified":
        add_sweeps_and_cameras(root / "v1.0-mini")
    return NuScenes("v1.0-mini", str(root), verbose=False)


def read_devkit_boxes(devkit):
    """Return (x, y, heading, length, width) for each (scene, track, time in µs) in `devkit`."""
    rows = {}
    for sample in devkit.sample:
        scene = devkit.get("scene", sample["scene_token"])
        time_us = sample["timestamp"] - devkit.get("sample", scene["first_sample_token"])["timestamp"]
        lidar = devkit.get("sample_data", sample["data"]["LIDAR_TOP"])
        pose = devkit.get("ego_pose", lidar["ego_pose_token"])
        assert pose["timestamp"] == sample["timestamp"]
        yaw = quaternion_yaw(Quaternion(pose["rotation"]))
        centre = pose["translation"] + Quaternion(axis=[0, 0, 1], angle=yaw).rotate(np.array([1.3, 0, 0]))
        rows[scene["name"], "ego", time_us] = (*centre[:2], yaw, 4.084, 1.73)
        for box in devkit.get_boxes(lidar["token"]):
            if box.name != "static_object.bicycle_rack":
                key = scene["name"], devkit.get("sample_annotation", box.token)["instance_token"], time_us
                rows[key] = (*box.center[:2], quaternion_yaw(box.orientation), box.wlh[1], box.wlh[0])
    return rows


def test_boxes_ego_poses_and_times_match_devkit(devkit):
    expected, tracks = read_devkit_boxes(devkit), read_tracks(devkit)
    keys = list(zip(tracks["scene"], tracks["track"], np.rint(tracks["time"] * 1e6).astype(int), strict=True))
    assert sorted(keys) == sorted(expected)
    assert len(keys) > 10_000
    errors = tracks[["x", "y", "heading", "length", "width"]].to_numpy() - [expected[key] for key in keys]
    errors[:, 2] = wrap_angle(errors[:, 2])
    assert np.abs(errors).max() < 1e-9
    log = open_log(devkit)
    assert log.names("val") == create_splits_scenes()["mini_val"]
    for scene in devkit.scene:
        _, tokens = log.get_key_frames(scene["name"])
        assert [devkit.get("sample", token)["next"] for token in tokens] == [*tokens[1:], ""]
        assert tokens[0] == scene["first_sample_token"]


def test_splits_match_devkit():
    scene_numbers = json.loads(files("leaksim.scenes.logs").joinpath("nuscenes_splits.json").read_bytes())
    for split in ("train", "val", "mini_train", "mini_val"):
        assert [f"scene-{number:04d}" for number in scene_numbers[split]] == create_splits_scenes()[split]


def test_map_matches_devkit(tmp_path):
    vector_map = read_expansion(tmp_path, make_expansion())
    devkit_map = NuScenesMap(str(tmp_path), LOCATION)
    tokens = [record["token"] for record in devkit_map.lane + devkit_map.lane_connector]
    for token, lane, successors in zip(tokens, vector_map.lanes, vector_map.lane_successors, strict=True):
        expected_points = np.array(discretize_lane(devkit_map.get_arcline_path(token), 1.0))[:, :2]
        is_new_point = np.r_[True, np.linalg.norm(np.diff(expected_points, axis=0), axis=1) > 1e-6]
        np.testing.assert_allclose(lane, expected_points[is_new_point], atol=1e-6, rtol=0)
        expected_successors = [other for other in devkit_map.get_outgoing_lane_ids(token) if other in tokens]
        assert [tokens[index] for index in successors] == expected_successors
    expected_areas = [
        devkit_map.extract_polygon(token) for area in devkit_map.drivable_area for token in area["polygon_tokens"]
    ]
    assert [shapely.Polygon(outline, holes) for outline, *holes in vector_map.drivable_areas] == expected_areas
    for outlines, records in (
        (vector_map.crosswalks, devkit_map.ped_crossing),
        (vector_map.stop_lines, devkit_map.stop_line),
    ):
        expected_polygons = [devkit_map.extract_polygon(record["polygon_token"]) for record in records]
        assert list(map(shapely.Polygon, outlines)) == expected_polygons
    dividers = [devkit_map.extract_line(row["line_token"]) for row in devkit_map.road_divider + devkit_map.lane_divider]
    assert list(map(shapely.LineString, vector_map.lane_boundaries)) == [line for line in dividers if not line.is_empty]
