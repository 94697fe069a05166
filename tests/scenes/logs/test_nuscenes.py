import json
import math
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs import nuscenes, open_log, read_tracks, write_track_table

NORTH_QUATERNION = [math.sqrt(0.5), 0, 0, math.sqrt(0.5)]


def make_nuscenes_tables():
    """Return three scenes in which the ego follows a car north. Camera frames and sweeps have different poses."""
    rows_by_table = {
        "log": [{"token": "log", "location": "boston-seaport"}],
        "sensor": [{"token": "s0", "channel": "CAM_FRONT"}, {"token": "s1", "channel": "LIDAR_TOP"}],
        "calibrated_sensor": [
            {"token": "camera", "sensor_token": "s0"},
            {"token": "lidar", "sensor_token": "s1"},
        ],
        "category": [
            {"token": "car", "name": "vehicle.car"},
            {"token": "pedestrian", "name": "human.pedestrian.adult"},
        ],
    } | {name: [] for name in ("scene", "sample", "instance", "sample_annotation", "sample_data", "ego_pose")}
    for name in ("scene-0001", "scene-0003", "scene-0553"):
        rows_by_table["scene"].append({"token": name, "name": name, "log_token": "log"})
        rows_by_table["instance"] += [
            {"token": name + category, "category_token": category} for category in ("car", "pedestrian")
        ]
        for frame_index in reversed(range(12)):
            sample_token = f"{name}/{frame_index}"
            rows_by_table["sample"].append(
                {"token": sample_token, "scene_token": name, "timestamp": 1532402927647951 + frame_index * 500_001}
            )
            for sensor, is_key_frame, x in (("camera", True, 7), ("lidar", True, 100), ("lidar", False, 9)):
                pose_token = f"{sample_token}/{x}"
                rows_by_table["ego_pose"].append(
                    {"token": pose_token, "translation": [x, 4 * frame_index, 0], "rotation": NORTH_QUATERNION}
                )
                foreign_keys = {
                    "sample_token": sample_token,
                    "ego_pose_token": pose_token,
                    "calibrated_sensor_token": sensor,
                }
                rows_by_table["sample_data"].append(foreign_keys | {"is_key_frame": is_key_frame})
            box = {
                "sample_token": sample_token,
                "translation": [100, 20 + 4 * frame_index, 1],
                "rotation": NORTH_QUATERNION,
            }
            for category, geometry in (
                ("car", {"size": [1.9, 4.5, 1.6]}),
                ("pedestrian", {"size": [0.6, 0.7, 1.8], "translation": [106, 0.5 * frame_index, 1]}),
            ):
                rows_by_table["sample_annotation"].append(box | {"instance_token": name + category} | geometry)
    return rows_by_table


def write_nuscenes_root(nuscenes_root, version="v1.0-trainval", **table_transforms):
    (nuscenes_root / version).mkdir(parents=True, exist_ok=True)
    for name, rows in make_nuscenes_tables().items():
        (nuscenes_root / version / f"{name}.json").write_text(json.dumps(table_transforms.get(name, list)(rows)))
    return nuscenes_root


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKSIM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "nuscenes"


@pytest.fixture
def nuscenes_root(tmp_path):
    return write_nuscenes_root(tmp_path / "data [1]* it's")


def test_boxes_poses_and_times_match_tables(nuscenes_root):
    tracks = read_tracks(nuscenes_root).set_index(["scene", "track"]).loc["scene-0003"]
    assert set(tracks.index) == {"ego", "scene-0003car", "scene-0003pedestrian"}
    numeric_columns = ["time", "x", "y", "heading", "length", "width"]
    assert tracks.loc["ego"].iloc[2][numeric_columns].tolist() == pytest.approx(
        [1.000002, 100, 9.3, np.pi / 2, 4.084, 1.73]
    )
    assert tracks.loc["scene-0003car"].iloc[-1][numeric_columns].tolist() == pytest.approx(
        [5.500011, 100, 64, np.pi / 2, 4.5, 1.9]
    )
    log = open_log(nuscenes_root)
    times, tokens = log.get_key_frames("scene-0003")
    assert (times[1], tokens[1], log.rear_axle, log.get_map("scene-0003")) == (
        0.500001,
        "scene-0003/1",
        1.3,
        None,
    )
    assert "no map for boston-seaport" in log.notes[0]


def read_agent_types(nuscenes_root):
    """Return the agent type of each track other than the ego, and the excluded counts."""
    (raw_tracks,) = nuscenes.read_inputs(nuscenes.find_inputs(nuscenes_root), "", LogOptions())
    assert raw_tracks.table["z"].isna().all()
    table = raw_tracks.table[raw_tracks.table["track"] != "ego"]
    return dict(zip(table["track"], table["agent_type"], strict=True)), raw_tracks.excluded_counts


@pytest.mark.parametrize(
    ("category", "expected_type"),
    [
        ("human.pedestrian.stroller", AgentType.PEDESTRIAN),
        ("vehicle.motorcycle", AgentType.CYCLIST),
        ("vehicle.bus.bendy", AgentType.VEHICLE),
        ("movable_object.trafficcone", AgentType.STATIC_OBJECT),
        ("static_object.bicycle_rack", None),
    ],
)
def test_category_sets_agent_type_or_excludes_track(tmp_path, category, expected_type):
    root = write_nuscenes_root(tmp_path / "data", category=lambda rows: [rows[0], rows[1] | {"name": category}])
    type_by_track, excluded_counts = read_agent_types(root)
    assert type_by_track.get("scene-0001pedestrian") == expected_type
    assert excluded_counts == ({category: 36} if expected_type is None else {})


def test_two_wheeler_is_static_object_only_if_it_never_has_rider(tmp_path):
    def add_attributes(rows):
        for row in rows:
            if row["instance_token"] in ("scene-0001pedestrian", "scene-0003pedestrian"):
                row["attribute_tokens"] = ["with" if row["sample_token"] == "scene-0003/5" else "without"]
        return rows

    root = write_nuscenes_root(
        tmp_path / "data",
        category=lambda rows: [rows[0], rows[1] | {"name": "vehicle.bicycle"}],
        sample_annotation=add_attributes,
    )
    assert read_agent_types(root)[0]["scene-0001pedestrian"] == AgentType.CYCLIST
    attributes = [{"token": token, "name": f"cycle.{token}_rider"} for token in ("with", "without")]
    (root / "v1.0-trainval" / "attribute.json").write_text(json.dumps(attributes))
    type_by_track, _ = read_agent_types(root)
    assert [type_by_track[f"scene-{number}pedestrian"] for number in ("0001", "0003", "0553")] == [
        AgentType.STATIC_OBJECT,
        AgentType.CYCLIST,
        AgentType.CYCLIST,
    ]


def test_scenes_have_official_splits(nuscenes_root, tmp_path):
    assert open_log(nuscenes_root).names("val") == ["scene-0003", "scene-0553"]
    assert open_log(write_nuscenes_root(tmp_path / "mini", "v1.0-mini")).names("train") == ["scene-0001", "scene-0553"]


def test_all_input_forms_give_same_log(nuscenes_root, tmp_path):
    write_track_table(read_tracks(nuscenes_root), tmp_path / "tracks.csv")
    devkit = SimpleNamespace(dataroot=str(nuscenes_root), version="v1.0-trainval")
    logs = [
        open_log(data) for data in (nuscenes_root, nuscenes_root / "v1.0-trainval", devkit, tmp_path / "tracks.csv")
    ]
    assert len({(log.identity, log.get_key_frames("scene-0001")[1], log.rear_axle) for log in logs}) == 1
    with pytest.raises(InputError, match="--angle-unit applies only to track tables"):
        open_log(nuscenes_root, LogOptions(angle_unit="deg"))


@pytest.mark.parametrize(
    ("table_transforms", "message"),
    [
        ({"sample_annotation": lambda rows: []}, "no annotations, like the test split"),
        ({"sample_annotation": lambda rows: [*rows, rows[0] | {"size": [1]}]}, "has no pose or size"),
        ({"sample_annotation": lambda rows: [rows[0] | {"size": [0, 4, 1]}]}, "width is 0"),
        ({"sample_annotation": lambda rows: [rows[0] | {"rotation": [0, 0, 0, 0]}]}, "rotation"),
        ({"sample_data": lambda rows: rows[2:]}, "no LIDAR_TOP key frame"),
        ({"sample_data": lambda rows: rows + rows}, "two LIDAR_TOP key frames"),
        ({"ego_pose": lambda rows: rows[2:]}, "no pose in ego_pose.json"),
        ({"instance": lambda rows: rows[1:]}, "instance that is not in instance.json"),
        ({"sample": lambda rows: rows[1:]}, "sample that is not in sample.json"),
        ({"category": lambda rows: [rows[0], rows[1] | {"name": "ufo"}]}, "unknown category 'ufo'"),
        ({"scene": lambda rows: rows[1:]}, "scene that is not in scene.json"),
        ({"scene": lambda rows: {"scenes": rows}}, "scene.json is truncated or is not a nuScenes table"),
    ],
)
def test_inconsistent_tables_are_rejected(tmp_path, table_transforms, message):
    with pytest.raises(InputError, match=message):
        open_log(write_nuscenes_root(tmp_path / "data", **table_transforms))


@pytest.mark.parametrize("truncation", ["in a row", "after a row", "after a comma", "at the start", "deleted"])
def test_error_names_truncated_or_missing_table(nuscenes_root, truncation):
    path = nuscenes_root / "v1.0-trainval" / "sample_annotation.json"
    text = path.read_text()
    row_end = text.index("},", 2000)
    path.write_text(
        text[: {"in a row": row_end - 9, "after a row": row_end + 1, "after a comma": row_end + 2}.get(truncation, 0)]
    )
    if truncation == "deleted":
        path.unlink()
    with pytest.raises(InputError, match=r"sample_annotation\.json"):
        open_log(nuscenes_root)


def test_cache_is_keyed_by_content(nuscenes_root, tmp_path, monkeypatch):
    original_paths = sorted(nuscenes_root.rglob("*"))
    identity = open_log(nuscenes_root).identity
    with monkeypatch.context() as patch:
        patch.setattr(nuscenes, "extract_track_arrays", None)
        assert (
            open_log(nuscenes_root).identity
            == open_log(shutil.copytree(nuscenes_root, tmp_path / "copy")).identity
            == identity
        )
    path = nuscenes_root / "v1.0-trainval" / "sample_annotation.json"
    original_stat = path.stat()
    path.write_text(path.read_text().replace("4.5", "4.6"))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert open_log(nuscenes_root).identity != identity
    assert sorted(nuscenes_root.rglob("*")) == original_paths


def test_corrupt_or_unwritable_cache_does_not_change_result(nuscenes_root, cache_directory):
    identity = open_log(nuscenes_root).identity
    (cache_path,) = cache_directory.glob("*.npz")
    content = cache_path.read_bytes()
    for corrupt_content in (b"", content[:900], content[:900] + bytes(50) + content[950:]):
        cache_path.write_bytes(corrupt_content)
        assert open_log(nuscenes_root).identity == identity
        assert cache_path.read_bytes() != corrupt_content
    shutil.rmtree(cache_directory)
    cache_directory.write_text("not a directory")
    assert open_log(nuscenes_root).identity == identity


def test_cache_is_valid_after_killed_and_concurrent_writers(nuscenes_root, cache_directory):
    open_code = "import sys; from leaksim.scenes.logs import open_log; print(open_log(sys.argv[1]).identity)"
    kill_code = "import os, numpy; numpy.savez = lambda f, **_: (f.write_bytes(b'PK'), os.kill(os.getpid(), 9)); "
    assert subprocess.run([sys.executable, "-c", kill_code + open_code, nuscenes_root]).returncode == -9
    processes = [
        subprocess.Popen([sys.executable, "-c", open_code, nuscenes_root], stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    assert {process.communicate()[0].strip() for process in processes} == {open_log(nuscenes_root).identity}
    assert len(list(cache_directory.glob("[!.]*.npz"))) == 1


def test_mini_matches_independent_track_table(data_directory):
    log = open_log(data_directory / "nuscenes-mini")
    assert (log.names("val"), len(log.names("train"))) == (["scene-0103", "scene-0916"], 8)
    actual, expected = (
        read_tracks(data_directory / "nuscenes-mini"),
        pd.read_csv(data_directory / "nuscenes_tracks.csv.gz"),
    )
    scenes = set(actual["scene"]) & set(expected["scene"])
    assert len(scenes) == 9
    for scene in scenes:
        actual_xy, expected_xy = (
            table[(table["scene"] == scene) & (table["track"] == "ego")][["x", "y"]].to_numpy()
            for table in (actual, expected)
        )
        assert np.median(np.linalg.norm(actual_xy[:, None] - expected_xy, axis=-1).min(axis=0)) < 0.01
