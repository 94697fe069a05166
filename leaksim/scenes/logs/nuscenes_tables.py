"""Streaming extraction of ego poses and boxes from the nuScenes JSON tables, with DuckDB."""

import glob
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import duckdb  # a cache hit does not need it

from leaksim.errors import InputError
from leaksim.scenes.csv_reader import check_row_count
from leaksim.scenes.logs.duckdb_connection import connect_duckdb
from leaksim.scenes.logs.nuscenes_ego import REAR_AXLE_OFFSET_M
from leaksim.scenes.logs.quaternions import QUATERNION_COLUMNS, compute_forward_vectors, compute_ground_poses
from leaksim.units import FloatArray


class JsonTableSchema(NamedTuple):
    """The fields and rows to import from one JSON table."""

    text_fields: tuple[str, ...]
    typed_fields: dict[str, str] | None = None
    """The DuckDB type of each field that is not text."""
    select_clause: str = "SELECT *"
    """The columns and rows to retain."""
    is_optional: bool = False
    """Whether a missing file counts as an empty table."""


_POSE_FIELDS = {"translation": "DOUBLE[]", "rotation": "DOUBLE[]"}
_POSE_PROJECTION = "translation[1] x, translation[2] y, rotation[1] qw, rotation[2] qx, rotation[3] qy, rotation[4] qz"
_LIDAR_TOKENS_QUERY = """
    SELECT c.token FROM calibrated_sensor c JOIN sensor s ON s.token = sensor_token
    WHERE channel = 'LIDAR_TOP'
"""

_RIDER_PROJECTION = ", ".join(
    f"coalesce(list_contains(attribute_tokens, (SELECT max(token) FROM attribute WHERE name = 'cycle.{name}')), false) "
    f"is_{name}"
    for name in ("with_rider", "without_rider")
)

NUSCENES_TABLES = {
    "scene": JsonTableSchema(("token", "name", "log_token")),
    "log": JsonTableSchema(("token", "location")),
    "sample": JsonTableSchema(("token", "scene_token"), {"timestamp": "BIGINT"}),
    "sensor": JsonTableSchema(("token", "channel")),
    "calibrated_sensor": JsonTableSchema(("token", "sensor_token")),
    "category": JsonTableSchema(("token", "name")),
    "instance": JsonTableSchema(("token", "category_token")),
    "attribute": JsonTableSchema(("token", "name"), is_optional=True),
    "sample_annotation": JsonTableSchema(
        ("sample_token", "instance_token"),
        {**_POSE_FIELDS, "size": "DOUBLE[]", "attribute_tokens": "VARCHAR[]"},
        "SELECT (SELECT rowid FROM sample WHERE token = sample_token) sample_row, "
        "(SELECT rowid FROM instance WHERE token = instance_token) instance_row, "
        f"{_POSE_PROJECTION}, size[2] length, size[1] width, {_RIDER_PROJECTION}",
    ),
    "sample_data": JsonTableSchema(
        ("sample_token", "ego_pose_token", "calibrated_sensor_token"),
        {"is_key_frame": "BOOLEAN"},
        "SELECT sample_token, ego_pose_token "
        f"WHERE is_key_frame AND calibrated_sensor_token IN ({_LIDAR_TOKENS_QUERY})",
    ),
    "ego_pose": JsonTableSchema(
        ("token",),
        _POSE_FIELDS,
        f"SELECT token, {_POSE_PROJECTION} WHERE token IN (SELECT ego_pose_token FROM sample_data)",
    ),
}
"""The tables that are read, in import order: a `select_clause` may refer to earlier tables."""

_SAMPLES_QUERY = """
    SELECT s.token, s.timestamp, scene.name scene, log.location, d.ego_pose_token, e.* EXCLUDE token
    FROM sample s LEFT JOIN scene ON scene.token = s.scene_token LEFT JOIN log ON log.token = scene.log_token
    LEFT JOIN sample_data d ON d.sample_token = s.token LEFT JOIN ego_pose e ON e.token = d.ego_pose_token
    ORDER BY s.rowid
"""
_INSTANCES_QUERY = """
    SELECT i.token, c.name FROM instance i LEFT JOIN category c ON c.token = i.category_token ORDER BY i.rowid
"""
_NULL_MESSAGE_BY_COLUMN = {
    "scene": "sample.json refers to a scene that is not in scene.json",
    "location": "scene.json refers to a log that is not in log.json",
    "ego_pose_token": "a sample has no LIDAR_TOP key frame in sample_data.json",
    "name": "instance.json refers to a category that is not in category.json",
    "sample_row": "sample_annotation.json refers to a sample that is not in sample.json",
    "instance_row": "sample_annotation.json refers to an instance that is not in instance.json",
}


def extract_track_arrays(directory: Path) -> dict[str, Any]:
    """Return arrays for the F samples (key frames), I instances and R boxes in the version `directory`.

    The keys are also those of the cache file:
        token, scene, location, timestamp: [F], the timestamp in µs.
        ego: [F, 3] x, y and heading of the ego's box centre, in the world frame.
        instance, category: [I] the instance's token and category name.
        is_riderless: [I] whether it is a two-wheeler that is annotated without a rider, and never with one.
        box_sample, box_instance: [R] indices of each box's sample and instance.
        box: [R, 5] x, y, heading, length and width.
    """
    with connect_duckdb() as connection:

        def fetch_columns(query: str, default_null_message: str) -> dict[str, Any]:
            columns = connection.execute(query).fetchnumpy()
            for name, column in columns.items():
                if np.ma.is_masked(column):
                    raise InputError(f"{directory}: {_NULL_MESSAGE_BY_COLUMN.get(name, default_null_message)}")
            return {name: np.asarray(column) for name, column in columns.items()}

        for table, schema in NUSCENES_TABLES.items():
            import_json_table(connection, directory, table, schema)
        samples = fetch_columns(_SAMPLES_QUERY, "a key frame has no pose in ego_pose.json or no time in sample.json")
        instances = fetch_columns(_INSTANCES_QUERY, "an instance in instance.json has no token")
        boxes = fetch_columns("FROM sample_annotation", "a box in sample_annotation.json has no pose or size")
    if len(set(samples["token"])) < len(samples["token"]):
        raise InputError(
            f"{directory}: a sample has two LIDAR_TOP key frames in sample_data.json, or a token is duplicated"
        )
    is_riderless = np.zeros(len(instances["token"]), dtype=bool)
    is_riderless[boxes["instance_row"][boxes["is_without_rider"]]] = True
    is_riderless[boxes["instance_row"][boxes["is_with_rider"]]] = False
    return {
        **{name: samples[name].astype(str) for name in ("token", "scene", "location")},
        "timestamp": samples["timestamp"],
        "ego": _stack_ground_poses(samples, REAR_AXLE_OFFSET_M),
        "instance": instances["token"].astype(str),
        "category": instances["name"].astype(str),
        "is_riderless": is_riderless,
        "box_sample": boxes["sample_row"].astype(np.int32),
        "box_instance": boxes["instance_row"].astype(np.int32),
        "box": np.c_[_stack_ground_poses(boxes, 0.0), boxes["length"], boxes["width"]],
    }


def import_json_table(
    connection: duckdb.DuckDBPyConnection, directory: Path, table: str, schema: JsonTableSchema
) -> None:
    """Stream the JSON file of `table` in `directory` into a DuckDB table of the same name, with `schema`."""
    path = directory / f"{table}.json"
    if schema.is_optional and not path.is_file():
        connection.execute(f"CREATE TABLE {table} ({', '.join(f'{name} VARCHAR' for name in schema.text_fields)})")
        return
    with path.open("rb") as file:  # DuckDB accepts a JSON array that is truncated after a comma
        file.seek(max(path.stat().st_size - 4096, 0))
        if not file.read().rstrip().endswith(b"]"):
            raise InputError(f"{path} is truncated or is not a nuScenes table (it does not end with ']')")
    field_types = dict.fromkeys(schema.text_fields, "VARCHAR") | (schema.typed_fields or {})
    json_source = f"read_json(?, format = 'array', columns = {field_types}, hive_partitioning = false)"
    statement = f"CREATE TABLE {table} AS FROM {json_source} {schema.select_clause}"
    try:
        row_count = connection.execute(statement, [glob.escape(str(path))]).fetchall()[0][0]
    except (duckdb.InvalidInputException, duckdb.DataError) as error:
        cause = str(error).splitlines()[0].replace(f' in file "{path}"', "")
        raise InputError(f"{path} is truncated or is not a nuScenes table ({cause})") from None
    check_row_count(row_count, path)
    if table == "sample_annotation" and not row_count:
        raise InputError(
            f"{directory} has no annotations, like the test split, so it has no agents to replay; "
            "use v1.0-trainval or v1.0-mini"
        )


def _stack_ground_poses(columns: dict[str, Any], forward_offset_m: float) -> FloatArray:
    """Return x, y and heading [R, 3] from `columns`, shifted along the heading by `forward_offset_m`."""
    forward_vectors = compute_forward_vectors(np.stack([columns[name] for name in QUATERNION_COLUMNS], axis=1))
    poses = compute_ground_poses(np.c_[columns["x"], columns["y"]], forward_vectors, forward_offset_m)
    return np.stack(list(poses.values()), axis=1)
