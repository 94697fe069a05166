"""The image file and calibration of each camera at nuScenes key frames."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from leaksim.errors import InputError
from leaksim.scenes.logs.duckdb_connection import connect_duckdb
from leaksim.scenes.logs.nuscenes import find_inputs
from leaksim.scenes.logs.nuscenes_tables import NUSCENES_TABLES, JsonTableSchema, import_json_table
from leaksim.scenes.logs.quaternions import rotate_by_quaternions

type CamerasByChannel = dict[str, dict[str, Any]]
_CAMERA_TABLES = {
    "sensor": NUSCENES_TABLES["sensor"],
    "calibrated_sensor": JsonTableSchema(
        ("token", "sensor_token"), {"translation": "DOUBLE[]", "rotation": "DOUBLE[]", "camera_intrinsic": "DOUBLE[][]"}
    ),
    "sample_data": JsonTableSchema(
        ("sample_token", "calibrated_sensor_token", "filename"),
        {"is_key_frame": "BOOLEAN", "width": "INTEGER", "height": "INTEGER"},
        "SELECT * WHERE is_key_frame",
    ),
}
_CAMERAS_QUERY = """
    SELECT d.sample_token, s.channel, d.filename, d.width, d.height, c.camera_intrinsic, c.rotation, c.translation
    FROM sample_data d JOIN calibrated_sensor c ON c.token = d.calibrated_sensor_token
    JOIN sensor s ON s.token = c.sensor_token
    WHERE starts_with(s.channel, 'CAM_') AND list_contains(?, d.sample_token) ORDER BY s.channel
"""


def read_cameras(path: Path, sample_tokens: Collection[str]) -> dict[str, CamerasByChannel]:
    """Return the cameras of each of `sample_tokens` that has any. The result is empty unless `path` is nuScenes.

    A camera has `file`, relative to the nuScenes root, `width` and `height` in pixels, `intrinsics` [3, 3] and
    `camera_to_ego` [4, 4].
    """
    cameras: dict[str, CamerasByChannel] = {}
    for directory in find_inputs(path):
        with connect_duckdb() as connection:
            for table, schema in _CAMERA_TABLES.items():
                import_json_table(connection, directory, table, schema)
            rows = connection.execute(_CAMERAS_QUERY, [list(sample_tokens)]).fetchall()
        for token, channel, file_name, width, height, intrinsics, rotation, translation in rows:
            if [len(row or ()) for row in (*(intrinsics or ()), rotation, translation)] != [3, 3, 3, 4, 3]:
                raise InputError(f"{directory}: calibrated_sensor.json has no valid {channel} for sample {token}")
            ego_from_camera = np.eye(4)
            ego_from_camera[:3, :3] = rotate_by_quaternions(np.array(rotation), np.eye(3)).T
            ego_from_camera[:3, 3] = translation
            cameras.setdefault(token, {})[channel] = {
                "file": file_name,
                "width": width,
                "height": height,
                "intrinsics": intrinsics,
                "camera_to_ego": ego_from_camera,
            }
    return cameras
