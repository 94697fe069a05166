"""End-to-end wall time of CLI commands, including start-up, tables, figures and the report.

python benchmarks/commands.py [TRACK_TABLE]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import BenchmarkResult, measure_command, measure_interleaved, measure_process, print_results

LARGE_SWEEP_ARGUMENTS = ("sweep", "--episodes", 1500)


def _create_time_row(
    workload: str, wall_time_s: float, required_s: float, goal_s: float | None = None
) -> BenchmarkResult:
    return BenchmarkResult(workload, "", wall_time_s, "s", required_s, goal_s, lower_is_better=True)


def _measure_warm_time(*arguments: object) -> float:
    """Return the minimum wall time in s of three runs of `leaksim ARGUMENTS`."""
    return min(measure_command(*arguments).wall_time_s for _ in range(3))


def _measure_cold_sweep(python: Path | str) -> float:
    """Return the wall time in s of the README's sweep under the interpreter `python`, from an empty cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        return measure_process(python, "-m", "leaksim.sweep", "--k", 0, 1, 3, LEAKSIM_CACHE=cache_directory).wall_time_s


def benchmark_cold_sweep(release_python: Path | None) -> BenchmarkResult:
    """Compare the README's sweep from an empty cache with release 0.1.0's under `release_python`, if that is given."""
    workload = "The README's sweep, from an empty cache"
    if release_python is None:
        return _create_time_row(workload, _measure_cold_sweep(sys.executable), 90)
    timers = (partial(_measure_cold_sweep, python) for python in (sys.executable, release_python.absolute()))
    current_s, release_s = measure_interleaved(*timers, round_count=2)
    detail = f"{current_s:.0f} s against {release_s:.0f} s"
    return BenchmarkResult(workload, "release 0.1.0", release_s / current_s, required=1.5, goal=3, detail=detail)


def run_benchmarks(data: Path | None = None, release_python: Path | None = None) -> list[BenchmarkResult]:
    """Time each command, and a sweep on the driving log `data` if it is given."""
    rows = [
        _create_time_row("`--help`", _measure_warm_time("--help"), 0.5, 0.3),
        _create_time_row("`sweep --help`", _measure_warm_time("sweep", "--help"), 0.5, 0.3),
        _create_time_row("`leak`", _measure_warm_time("leak"), 15),
        _create_time_row("`sweep`, two cores", _measure_warm_time("sweep"), 30),
        benchmark_cold_sweep(release_python),
    ]
    if data:
        with tempfile.TemporaryDirectory() as cache_directory:
            for cache_state, required_s in (("from an empty cache, fitting included", 180), ("again", 20)):
                usage = measure_command("sweep", "--data", data.resolve(), LEAKSIM_CACHE=cache_directory)
                rows.append(_create_time_row(f"`sweep --data`, {cache_state}", usage.wall_time_s, required_s))
    serial_s, parallel_s = (
        measure_command(*LARGE_SWEEP_ARGUMENTS, "--workers", worker_count).wall_time_s for worker_count in (1, 2)
    )
    detail = f"{parallel_s:.0f} s against {serial_s:.0f} s"
    workload = "A sweep of 1,500 episodes on two workers"
    return [
        *rows,
        BenchmarkResult(workload, "one worker", serial_s / parallel_s, required=1.5, goal=1.9, detail=detail),
    ]


if __name__ == "__main__":
    print_results(run_benchmarks(Path(sys.argv[1]) if sys.argv[1:] else None))
