"""Benchmark of reading nuScenes tables of trainval's size, against the devkit.

    python benchmarks/nuscenes_read.py DIRECTORY [--devkit PYTHON] [--scenes 850]

It generates synthetic tables under DIRECTORY (2.5 GB, reused by later runs), unless DIRECTORY is a real nuScenes root.
Each read runs in its own process, timed from start to exit. PYTHON is an interpreter with nuscenes-devkit installed.
"""

import argparse
import contextlib
import json
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any, TextIO

from measure import measure_process

NUSCENES_VERSION = "v1.0-trainval"
SAMPLES_PER_SCENE = 40
INSTANCES_PER_SCENE = 76
"""With these counts and `SWEEPS_PER_SAMPLE`, 850 scenes have about trainval's row count in every table."""
CAMERA_POSITIONS = ("FRONT", "FRONT_LEFT", "FRONT_RIGHT", "BACK", "BACK_LEFT", "BACK_RIGHT")
SWEEPS_PER_SAMPLE = {
    "LIDAR_TOP": 10,
    **{f"CAM_{side}": 6 for side in CAMERA_POSITIONS},
    **{f"RADAR_{side}": 7 if side.startswith("BACK") else 6 for side in CAMERA_POSITIONS if side != "BACK"},
}
"""The number of sample_data rows per sample for each sensor channel, including the key frame."""
CATEGORY_NAMES = ("vehicle.car", "human.pedestrian.adult", "vehicle.truck", "movable_object.barrier")

type RowWriter = Callable[..., str]
"""`write_row(table, **fields)` appends a row to a table and returns the row's token."""


@contextlib.contextmanager
def open_table_writer(directory: Path, rng: random.Random) -> Iterator[RowWriter]:
    """Yield a `RowWriter` for JSON tables in `directory`, formatted like the real files. `rng` generates tokens."""
    table_files: dict[str, TextIO] = {}

    def write_row(table: str, **fields: Any) -> str:
        if table in table_files:
            table_files[table].write(",\n")
        else:
            table_files[table] = (directory / f"{table}.json").open("w")
            table_files[table].write("[\n")
        row = {"token": f"{rng.getrandbits(128):032x}"} | fields
        table_files[table].write("{\n" + json.dumps(row, separators=(",\n", ": "))[1:-1] + "\n}")
        return row["token"]

    yield write_row
    for file in table_files.values():
        file.write("\n]")
        file.close()


def _write_sample_data(
    write_row: RowWriter,
    rng: random.Random,
    sample_token: str,
    sample_timestamp_us: int,
    ego_x: float,
    calibration_tokens: dict[str, str],
) -> None:
    """Write the sample_data and ego_pose rows of one sample, for every sensor channel."""
    for channel, sweep_count in SWEEPS_PER_SAMPLE.items():
        for sweep_index in range(sweep_count):
            delay_us = sweep_index * 50_000 + (0 if channel == "LIDAR_TOP" else rng.randrange(20_000))
            timestamp_us = sample_timestamp_us + delay_us
            rotation = [1 - 1e-5 * rng.random(), *(rng.gauss(0, 1e-3) for _ in range(3))]
            translation = [ego_x + delay_us * 8e-6 + 1e-3 * rng.random(), 900 + 1e-3 * rng.random(), 0.0]
            pose_token = write_row("ego_pose", timestamp=timestamp_us, rotation=rotation, translation=translation)
            write_row(
                "sample_data",
                token=pose_token,
                sample_token=sample_token,
                ego_pose_token=pose_token,
                calibrated_sensor_token=calibration_tokens[channel],
                timestamp=timestamp_us,
                fileformat="jpg",
                is_key_frame=sweep_index == 0,
                height=900,
                width=1600,
                filename=f"sweeps/{channel}/n015-2018-07-24-11-22-45+0800__{channel}__{timestamp_us}.jpg",
                prev=sample_token,
                next=sample_token,
            )


def _write_instance(
    write_row: RowWriter, rng: random.Random, sample_tokens: list[str], category_token: str, attribute_token: str
) -> None:
    """Write one instance row, and its sample_annotation rows for a random range of `sample_tokens`."""
    annotation_count = rng.randint(1, 35)
    first_index = rng.randint(0, SAMPLES_PER_SCENE - annotation_count)
    placeholder_token = sample_tokens[0]
    instance_token = write_row(
        "instance",
        category_token=category_token,
        nbr_annotations=annotation_count,
        first_annotation_token=placeholder_token,
        last_annotation_token=placeholder_token,
    )
    x, y = rng.uniform(400, 600), 900 + rng.uniform(4, 40)
    distance_per_sample = rng.choice((0, 0, 3))
    for sample_index in range(first_index, first_index + annotation_count):
        write_row(
            "sample_annotation",
            sample_token=sample_tokens[sample_index],
            instance_token=instance_token,
            visibility_token="4",
            attribute_tokens=[attribute_token],
            translation=[round(x + distance_per_sample * sample_index, 3), round(y, 3), 0.912],
            size=[1.912, 4.633, 1.573],
            rotation=[1 - 1e-5 * rng.random(), 0.0, 0.0, rng.gauss(0, 0.01)],
            prev=placeholder_token,
            next=placeholder_token,
            num_lidar_pts=rng.randrange(200),
            num_radar_pts=0,
        )


def generate_tables(root: Path, scene_count: int) -> None:
    """Write the devkit's 13 tables under `root`, with `scene_count` synthetic scenes that have official names."""
    splits = json.loads(files("leaksim.scenes.logs").joinpath("nuscenes_splits.json").read_bytes())
    rng = random.Random(0)
    staging_directory = root / "partial"
    staging_directory.mkdir(parents=True, exist_ok=True)
    (root / "map.png").touch()
    calibration = {"translation": [1.0, 0.0, 1.5], "rotation": [1.0, 0.0, 0.0, 0.0], "camera_intrinsic": []}
    with open_table_writer(staging_directory, rng) as write_row:
        log_token = write_row(
            "log", logfile="n015", vehicle="n015", date_captured="2018-07-24", location="boston-seaport"
        )
        write_row("map", category="semantic_prior", filename="map.png", log_tokens=[log_token])
        write_row("visibility", token="4", level="v80-100", description="")
        attribute_token = write_row("attribute", name="vehicle.moving", description="")
        category_tokens = [write_row("category", name=name, description="") for name in CATEGORY_NAMES]
        sensor_tokens = {
            channel: write_row("sensor", channel=channel, modality=channel[:5].lower()) for channel in SWEEPS_PER_SAMPLE
        }
        for scene_number in sorted(splits["train"] + splits["val"])[:scene_count]:
            calibration_tokens = {
                channel: write_row("calibrated_sensor", sensor_token=sensor_token, **calibration)
                for channel, sensor_token in sensor_tokens.items()
            }
            scene_token = write_row(
                "scene", name=f"scene-{scene_number:04d}", log_token=log_token, nbr_samples=SAMPLES_PER_SCENE
            )
            sample_tokens = []
            for sample_index in range(SAMPLES_PER_SCENE):
                timestamp_us = 1532402927647951 + scene_number * 10**8 + sample_index * 500_000 + rng.randrange(1000)
                sample_token = write_row("sample", timestamp=timestamp_us, prev="", next="", scene_token=scene_token)
                sample_tokens.append(sample_token)
                ego_x = 400 + 4.0 * sample_index
                _write_sample_data(write_row, rng, sample_token, timestamp_us, ego_x, calibration_tokens)
            for instance_index in range(INSTANCES_PER_SCENE):
                category_token = category_tokens[instance_index % len(category_tokens)]
                _write_instance(write_row, rng, sample_tokens, category_token, attribute_token)
    staging_directory.rename(root / NUSCENES_VERSION)


def _measure_read(label: str, interpreter: str, code: str, root: Path, cache_directory: str) -> float:
    """Run `code` on `root` in a new `interpreter` process, print its resource usage, and return its wall time in s."""
    usage = measure_process(interpreter, "-c", code, root.resolve(), LEAKSIM_CACHE=cache_directory)
    print(
        f"{label:22}{usage.wall_time_s:7.1f} s{usage.cpu_time_s:7.1f} s of CPU{usage.peak_memory_gb:7.2f} GB",
        flush=True,
    )
    return usage.wall_time_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--devkit", metavar="PYTHON")
    parser.add_argument("--scenes", type=int, default=850)
    args = parser.parse_args()
    root = args.directory
    if not (root / NUSCENES_VERSION).exists():
        generate_tables(root, args.scenes)
    print(f"{sum(path.stat().st_size for path in (root / NUSCENES_VERSION).iterdir()) / 1e9:.2f} GB of tables")
    leaksim_code = "import sys; from leaksim.scenes.logs import open_log; open_log(sys.argv[1])"
    devkit_code = (
        f"import sys; from nuscenes import NuScenes; NuScenes({NUSCENES_VERSION!r}, sys.argv[1], verbose=False)"
    )
    with tempfile.TemporaryDirectory() as cache_directory:
        first_read_s = _measure_read("leaksim, first read", sys.executable, leaksim_code, root, cache_directory)
        _measure_read("leaksim, second read", sys.executable, leaksim_code, root, cache_directory)
        print(f"cache: {sum(path.stat().st_size for path in Path(cache_directory).glob('nuscenes/*')) / 1e6:.0f} MB")
        if args.devkit:
            time_ratio = _measure_read("devkit", args.devkit, devkit_code, root, cache_directory) / first_read_s
            print(f"the devkit takes {time_ratio:.1f} times as long as the first read")


if __name__ == "__main__":
    main()
