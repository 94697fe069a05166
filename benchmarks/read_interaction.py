"""Measure `leaksim data` on a generated INTERACTION location, at a typical size and at ten times that.

Usage: python benchmarks/read_interaction.py [--recordings N ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_command

RECORDING_FRAME_COUNT = 3000
VEHICLE_COUNT, PEDESTRIAN_COUNT = 150, 10
"""Per recording of 300 s, which gives about 10 vehicles at a time."""
TRACK_FRAME_COUNT = 200


def generate_tracks(rng: np.random.Generator, track_count: int, speed_mps: float, category: str) -> pd.DataFrame:
    """Return the rows of `track_count` agents that move at `speed_mps` on parallel lanes, at evenly spaced times."""
    indices, ages = np.divmod(np.arange(track_count * TRACK_FRAME_COUNT), TRACK_FRAME_COUNT)
    frame_ids = 1 + ages + indices * (RECORDING_FRAME_COUNT - TRACK_FRAME_COUNT) // track_count
    is_vehicle = category == "car"
    columns = {
        "track_id": np.char.add("" if is_vehicle else "P", indices.astype(str)),
        "frame_id": frame_ids,
        "timestamp_ms": 100 * frame_ids,
        "agent_type": category,
        "x": 950 + speed_mps * ages / 10 + rng.normal(0, 0.005, len(ages)),
        "y": (1000 if is_vehicle else 980) + 3.5 * (indices % 4),
        "vx": speed_mps,
        "vy": 0.0,
    }
    return pd.DataFrame(columns | ({"psi_rad": 0.0, "length": 4.5, "width": 1.8} if is_vehicle else {})).round(3)


def write_location(directory: Path, recording_count: int) -> int:
    """Write `recording_count` recordings to `directory`, and return their total row count."""
    rng, row_count = np.random.default_rng(0), 0
    for number in range(recording_count):
        for prefix, tracks in (
            ("vehicle", generate_tracks(rng, VEHICLE_COUNT, 6.0, "car")),
            ("pedestrian", generate_tracks(rng, PEDESTRIAN_COUNT, 1.3, "pedestrian/bicycle")),
        ):
            tracks.to_csv(directory / f"{prefix}_tracks_{number:03d}.csv", index=False)
            row_count += len(tracks)
    return row_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--recordings", type=int, nargs="+", default=[2, 20])
    print(f"{'recordings':>10}{'rows':>12}{'wall, s':>10}{'CPU, s':>10}{'peak, GB':>10}")
    for recording_count in parser.parse_args().recordings:
        with tempfile.TemporaryDirectory() as directory:
            row_count = write_location(Path(directory), recording_count)
            usage = measure_command("data", directory)
        times = f"{usage.wall_time_s:10.1f}{usage.cpu_time_s:10.1f}"
        print(f"{recording_count:10}{row_count:12,}{times}{usage.peak_memory_gb:10.2f}", flush=True)


if __name__ == "__main__":
    main()
