"""Benchmark of writing, reading and converting a track table.

    python benchmarks/read_track_table.py [--episodes 120 1200]

An episode has 1,170 rows, so 12,000 episodes give 14 million. Each command runs in its own process.
"""

import argparse
import tempfile
from pathlib import Path

from measure import measure_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, nargs="+", default=[120, 1200])
    print(f"{'episodes':>8} {'command':<10} {'wall, s':>8} {'CPU, s':>8} {'peak RSS, GB':>13}")
    for episode_count in parser.parse_args().episodes:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "logs.csv")
            commands = {
                "logs": ("logs", "--episodes", episode_count, "--out", path),
                "data": ("data", path),
                "data --to": ("data", path, "--to", path.with_stem("converted")),
            }
            for label, arguments in commands.items():
                usage = measure_command(*arguments)
                figures = f"{usage.wall_time_s:8.1f} {usage.cpu_time_s:8.1f} {usage.peak_memory_gb:13.2f}"
                print(f"{episode_count:8,} {label:<10} {figures}", flush=True)


if __name__ == "__main__":
    main()
