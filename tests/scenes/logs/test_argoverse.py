import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial.transform import Rotation

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs import open_log, read_tracks, streaming
from leaksim.studies.surveying import survey

pytest.importorskip("pyarrow", exc_type=ImportError)

TIMESTAMPS_NS = 315973157959879001 + np.arange(60) * 100_000_000
EGO_ROTATION = Rotation.from_euler("zyx", [1.0, 0.05, -0.03])
BOX_ROTATION = Rotation.from_euler("z", 0.2)
EGO_POSITIONS = np.array([500, 200, 10]) + np.arange(60)[:, None] * EGO_ROTATION.apply([0.8, 0, 0])


def make_pose_table(rotation, positions):
    quaternion = dict(zip(["qx", "qy", "qz", "qw"], rotation.as_quat(), strict=True))
    return pd.DataFrame(positions, columns=["tx_m", "ty_m", "tz_m"]).assign(timestamp_ns=TIMESTAMPS_NS, **quaternion)


def write_sensor_log(directory):
    (directory / "map").mkdir(parents=True)
    ego_poses = make_pose_table(EGO_ROTATION, EGO_POSITIONS)
    unannotated_poses = ego_poses.assign(timestamp_ns=TIMESTAMPS_NS + 5_000_000, tx_m=0.0)
    pd.concat([unannotated_poses, ego_poses], ignore_index=True).to_feather(directory / "city_SE3_egovehicle.feather")
    box = make_pose_table(BOX_ROTATION, np.tile([20.0, 1.0, 0.8], (60, 1))).assign(
        length_m=5.0, width_m=2.1, height_m=3.0
    )
    boxes = [box.assign(track_uuid=category.lower(), category=category) for category in ("BUS", "BICYCLIST")]
    boxes.append(box.assign(track_uuid="pedestrian", category="PEDESTRIAN", ty_m=9.0, length_m=0.6, width_m=0.6))
    pd.concat(boxes, ignore_index=True).to_feather(directory / "annotations.feather")
    polyline = [{"x": 0, "y": 1, "z": 9}, {"x": 2, "y": 3, "z": 9}]
    lane = {"left_lane_boundary": polyline, "right_lane_boundary": polyline[::-1]}
    lane |= {"left_lane_mark_type": "SOLID_WHITE", "right_lane_mark_type": "NONE"}
    archive = {"drivable_areas": {"1": {"area_boundary": polyline * 2}}, "lane_segments": {"2": lane}}
    (directory / "map" / f"log_map_archive_{directory.name}____PIT_city_1.json").write_text(json.dumps(archive))
    return directory


def write_forecasting_scenario(directory):
    directory.mkdir(parents=True)
    timesteps = np.arange(110)
    rows = pd.DataFrame({"timestep": timesteps, "position_x": timesteps * 0.5, "heading": 0.0, "city": "austin"})
    type_by_track = {"AV": "vehicle", "7": "bus", "8": "pedestrian"}
    tracks = [
        rows.assign(track_id=track_id, object_type=object_type, position_y=4.0 * index)
        for index, (track_id, object_type) in enumerate(type_by_track.items())
    ]
    pd.concat(tracks).to_parquet(directory / f"scenario_{directory.name}.parquet")
    return directory / f"scenario_{directory.name}.parquet"


def test_sensor_boxes_are_transformed_to_city_frame_in_3d(tmp_path):
    tracks = read_tracks(write_sensor_log(tmp_path / "log")).set_index("track")
    assert set(tracks.index) == {"ego", "bus", "pedestrian"}
    np.testing.assert_allclose(tracks.loc["bus", "z"], (EGO_POSITIONS + EGO_ROTATION.apply([20, 1, 0.8]))[:, 2] - 1.5)
    np.testing.assert_allclose(tracks.loc["ego", "z"], EGO_POSITIONS[:, 2] - 0.35)
    np.testing.assert_allclose(tracks.loc["bus", ["x", "y"]], (EGO_POSITIONS + EGO_ROTATION.apply([20, 1, 0.8]))[:, :2])
    np.testing.assert_allclose(tracks.loc["bus", "heading"], (EGO_ROTATION * BOX_ROTATION).as_euler("ZYX")[0])
    np.testing.assert_allclose(
        tracks.loc["ego", ["x", "y"]], (EGO_POSITIONS + EGO_ROTATION.apply([1.422, 0, 0]))[:, :2], atol=0.01
    )
    np.testing.assert_allclose(tracks.loc["ego", "time"], np.arange(60) / 10)


def test_single_log_is_evaluated_and_has_map(tmp_path):
    log = open_log(write_sensor_log(tmp_path / "train" / "log"), LogOptions(location="pittsburgh"))
    vector_map = log.get_map(*log.names("val"))
    assert [outline.shape for (outline,) in vector_map.drivable_areas] == [(5, 2)]
    assert [line.tolist() for line in vector_map.lane_boundaries] == [[[0, 1], [2, 3]]]


def test_map_is_read_without_importing_pandas(tmp_path):
    log = open_log(write_sensor_log(tmp_path / "log"))
    code = (
        "import pickle, sys; log = pickle.load(sys.stdin.buffer); "
        "print(len(log.get_map('log').drivable_areas), 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(log)).split() == [b"1", b"False"]


def test_forecasting_scenario_has_default_sizes_and_no_map(tmp_path):
    log = open_log(write_forecasting_scenario(tmp_path / "one"))
    scene = log.build(["one"])
    assert scene.tracks[0].tolist() == ["ego", "7", "8"]
    assert scene.agent_params["agent_type"][0].tolist() == [AgentType.VEHICLE, AgentType.VEHICLE, AgentType.PEDESTRIAN]
    first_rows = read_tracks(tmp_path / "one").query("time == 0")
    assert first_rows["x"].tolist() == [1.422, 0, 0]  # only the ego is logged at its rear axle
    assert scene.agent_params[0, 1][["last_tick", "length", "speed"]].tolist() == pytest.approx((109, 12, 5))
    assert log.get_map("one") is None


def test_splits_come_from_directory_names(tmp_path, monkeypatch):
    write_sensor_log(tmp_path / "sensor" / "val" / "a")
    for name in ("train/b", "val/c", "test/d"):
        write_forecasting_scenario(tmp_path / "forecasting" / name)
    log = open_log(tmp_path)
    assert (log.names("val"), log.names("train")) == (["a", "c"], ["b"])
    assert any("test split excluded" in note for note in log.notes)
    monkeypatch.setattr(streaming, "MAX_IN_MEMORY_SCENE_COUNT", 0)
    streamed_log = open_log(tmp_path)
    assert (streamed_log.identity, streamed_log.notes) == (log.identity, log.notes)
    (map_path,) = tmp_path.glob("sensor/val/a/map/*")
    map_path.write_text(map_path.read_text().replace('"y": 3', '"y": 4'))
    with pytest.raises(InputError, match="changed after the log was opened"):
        streamed_log.build(["a"])


def test_scenario_mining_log_equals_its_sensor_log(tmp_path):
    directory = write_sensor_log(tmp_path / "log")
    expected_identity = open_log(directory).identity
    ego_boxes = make_pose_table(Rotation.identity(), np.zeros((60, 3)))
    ego_boxes = ego_boxes.assign(track_uuid="e", category="EGO_VEHICLE", length_m=4.877, width_m=2.0, height_m=1.5)
    boxes = pd.concat([pd.read_feather(directory / "annotations.feather"), ego_boxes], ignore_index=True)
    boxes.to_feather(directory / "annotations_with_ego.feather")
    (directory / "annotations.feather").unlink()
    assert open_log(directory).identity == expected_identity


def test_forecasting_test_split_is_rejected(tmp_path):
    path = write_forecasting_scenario(tmp_path / "test" / "one")
    pd.read_parquet(path).query("timestep < 50").to_parquet(path)
    with pytest.raises(InputError, match="test split, which withholds the future"):
        open_log(tmp_path)


def test_unknown_category_is_rejected(tmp_path):
    path = write_forecasting_scenario(tmp_path / "one")
    pd.read_parquet(path).replace("bus", "hovercraft").to_parquet(path)
    with pytest.raises(InputError, match="unknown category 'hovercraft'"):
        open_log(path)


def test_corrupt_logs_are_rejected(tmp_path):
    directory = write_sensor_log(tmp_path / "log")
    annotations_path, poses_path = directory / "annotations.feather", directory / "city_SE3_egovehicle.feather"
    annotations = pd.read_feather(annotations_path)
    for corrupt_log, message in [
        (lambda: pd.read_feather(poses_path)[:-1].to_feather(poses_path), "has no pose at"),
        (lambda: annotations.assign(tx_m="far").to_feather(annotations_path), "annotations.feather cannot be read"),
        (lambda: annotations.drop(columns="qw").to_feather(annotations_path), "annotations.feather cannot be read"),
        (
            lambda: annotations_path.write_bytes(annotations_path.read_bytes()[:500]),
            "annotations.feather cannot be read",
        ),
        (annotations_path.unlink, "like the test split"),
    ]:
        corrupt_log()
        with pytest.raises(InputError, match=message):
            open_log(directory)


@pytest.mark.parametrize(("dataset", "expected_lead_count"), [("sensor", 1), ("forecasting", 0)])
def test_real_samples_are_consistent_with_their_maps(data_directory, dataset, expected_lead_count):
    log = open_log(data_directory / "argoverse2" / dataset)
    (name,) = log.names("val")
    assert survey(log).summary.loc[0, ["with_lead", "overlaps"]].tolist() == [expected_lead_count, 0]
    drivable_area = shapely.union_all([shapely.Polygon(area[0]) for area in log.get_map(name).drivable_areas])
    tracks = read_tracks(data_directory / "argoverse2" / dataset)
    is_drivable = shapely.contains_xy(drivable_area, tracks["x"], tracks["y"])
    assert is_drivable[tracks["track"] == "ego"].all()
    assert is_drivable[tracks["category"].isin(["vehicle", "REGULAR_VEHICLE"])].mean() > 0.6
