"""Time and peak memory of `leaksim score`, including its report and images, at OmniNWM's resolution.

The stand-in model generates the answer files first, which takes several minutes and 1 GB of disk space.
"""

import sys
import tempfile
from pathlib import Path

from measure import BenchmarkResult, measure_command, measure_process, print_results

SCENE_COUNT = 18
SUBSET_SCENE_COUNT = 2
ANSWER_FILES_PER_SCENE = 4


def run_benchmarks() -> list[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        exchange_directory = Path(temporary_directory, "omninwm")
        measure_command(
            "export", "--for", "omninwm", "--episodes", SCENE_COUNT, "--probe-windows", 0, "--out", exchange_directory
        )
        measure_process(sys.executable, exchange_directory / "answer.py", "--stand-in", 1)
        full_usage = measure_command("score", exchange_directory)
        for path in sorted(exchange_directory.glob("answers/*.npz"))[ANSWER_FILES_PER_SCENE * SUBSET_SCENE_COUNT :]:
            path.unlink()
        subset_usage = measure_command("score", exchange_directory)
    workload = f"`score`, {SCENE_COUNT} scenes at 448 × 800"
    return [
        BenchmarkResult(
            workload,
            "",
            full_usage.wall_time_s,
            "s",
            required=120,
            lower_is_better=True,
            detail=f"{SUBSET_SCENE_COUNT} scenes take {subset_usage.wall_time_s:.1f} s",
        ),
        BenchmarkResult(
            f"{workload}, peak memory",
            "",
            full_usage.peak_memory_gb,
            "GB",
            required=2,
            lower_is_better=True,
            detail=f"{SUBSET_SCENE_COUNT} scenes take {subset_usage.peak_memory_gb:.2f} GB",
        ),
    ]


if __name__ == "__main__":
    print_results(run_benchmarks())
