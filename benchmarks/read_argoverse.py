"""Benchmark of reading Argoverse 2 forecasting scenarios.

    python benchmarks/read_argoverse.py [--scenes 100]

It writes N and 10 N synthetic scenarios to a temporary directory. Each has the size of a real one: 58 tracks, about
2,500 rows and a map of about 100 kB. Each step runs in its own process, timed from start to exit.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from streamed_read import run_read_benchmark

VALIDATION_SCENE_COUNT = 24_988


def create_scenario_table() -> pd.DataFrame:
    """Return the rows of the ego over 110 steps, and of 57 other tracks over 42 steps each."""
    rng, tracks = np.random.default_rng(0), []
    for index in range(58):
        timesteps = np.arange(index, index + 42) if index else np.arange(110)
        is_pedestrian = index > 45
        speed = 1.0 if is_pedestrian else 8.0
        noise = rng.normal(0, 0.002, (5, len(timesteps)))
        columns = {
            "track_id": str(index) if index else "AV",
            "object_type": "pedestrian" if is_pedestrian else "vehicle",
            "timestep": timesteps,
            "position_x": 15 * (index // 7) + speed * timesteps / 10 + noise[0],
            "position_y": (index if is_pedestrian else 4.0 * (index % 7)) + noise[1],
            "heading": noise[2],
            "velocity_x": speed + noise[3],
            "velocity_y": noise[4],
            "city": "austin",
        }
        tracks.append(pd.DataFrame(columns))
    return pd.concat(tracks, ignore_index=True)


def create_map_archive() -> dict[str, Any]:
    """Return a map of 7 rows of 10 lane segments."""

    def create_polyline(index: int, offset_m: float) -> list[dict[str, float]]:
        return [
            {"x": 33.0 * (index % 10) + 3 * step, "y": 4.0 * (index // 10) + offset_m, "z": 20.25} for step in range(12)
        ]

    lanes = {
        str(index): {
            "id": index,
            "lane_type": "VEHICLE",
            "is_intersection": False,
            "centerline": create_polyline(index, 0.0),
            "left_lane_boundary": create_polyline(index, 2.0),
            "right_lane_boundary": create_polyline(index, -2.0),
            "left_lane_mark_type": "DASHED_WHITE",
            "right_lane_mark_type": "DASHED_WHITE",
            "predecessors": [index - 1] if index % 10 else [],
            "successors": [index + 1] if index % 10 < 9 else [],
        }
        for index in range(70)
    }
    return {"drivable_areas": {}, "lane_segments": lanes, "pedestrian_crossings": {}}


def write_split(root: Path, scene_count: int) -> Path:
    """Write `scene_count` scenarios that differ only in their name to `root`/val, and return that directory."""
    table_content, map_text = create_scenario_table().to_parquet(), json.dumps(create_map_archive())
    for index in range(scene_count):
        directory = root / "val" / f"{index:032x}"
        directory.mkdir(parents=True)
        (directory / f"scenario_{directory.name}.parquet").write_bytes(table_content)
        (directory / f"log_map_archive_{directory.name}.json").write_text(map_text)
    return root / "val"


if __name__ == "__main__":
    run_read_benchmark(__doc__, write_split, VALIDATION_SCENE_COUNT)
