"""Run all speed benchmarks and print one Markdown table. Exit with status 1 if a "Must" threshold is missed.

    python benchmarks/run.py [--data TRACK_TABLE] [--release PYTHON]

It requires the extras `benchmarks` and `video`, and an otherwise idle machine.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from measure import BenchmarkResult, print_results

# These load NumPy or torch, which must happen after `main` has set the thread limits.
lazy import boxes
lazy import commands
lazy import dataset
lazy import frames
lazy import models
lazy import scoring
lazy import stepping


def run_all_benchmarks(data: Path | None, release_python: Path | None) -> Iterator[list[BenchmarkResult]]:
    """Yield the rows of each benchmark module, for the driving log `data` and the baseline `release_python`."""
    # Subprocess benchmarks run first: a child's peak memory includes its parent's memory at the time of the fork.
    yield commands.run_benchmarks(data, release_python)
    yield scoring.run_benchmarks()
    yield models.run_benchmarks()
    yield stepping.run_benchmarks()
    yield boxes.run_benchmarks()
    yield dataset.run_benchmarks()
    yield frames.run_benchmarks(data)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a log with train and val scenes, for the rows on real traffic")
    parser.add_argument("--release", type=Path, help="an interpreter that has release 0.1.0, to compare first runs")
    arguments = parser.parse_args()
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    print("| Work | Against | Measured | Must | Goal | Timings |\n|---|---|---|---|---|---|")
    failure_count = 0
    for rows in run_all_benchmarks(arguments.data, arguments.release):
        print_results(rows)
        failure_count += sum(not row.meets_requirement for row in rows)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
