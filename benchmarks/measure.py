"""Timing, subprocess resource measurement and the table rows that all benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

type Timer = Callable[[], float]
"""A function that runs a workload and returns its time in s."""


@dataclass(frozen=True)
class BenchmarkResult:
    """One row of the benchmark table.

    `required` (the column "Must") and `goal` are lower bounds on `value`, or upper bounds if `lower_is_better`.
    """

    workload: str
    baseline: str
    value: float
    unit: str = "×"
    required: float | None = None
    goal: float | None = None
    lower_is_better: bool = False
    detail: str = ""
    """The raw timings from which `value` was computed."""

    @property
    def meets_requirement(self) -> bool:
        if self.required is None:
            return True
        return self.value <= self.required if self.lower_is_better else self.value >= self.required


@dataclass(frozen=True)
class ProcessUsage:
    """The resources that a subprocess and its children used."""

    wall_time_s: float
    cpu_time_s: float
    peak_memory_gb: float
    """The peak resident set size of the largest process."""


def measure_min_time(function: Callable[[], object], repeat_count: int = 5, call_count: int = 1) -> float:
    """Return the minimum time in s per call of `function`, over `repeat_count` batches of `call_count` calls.

    One warm-up call is not timed.
    """
    function()
    times_s = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        for _ in range(call_count):
            function()
        times_s.append((time.perf_counter() - start) / call_count)
    return min(times_s)


def measure_interleaved(*timers: Timer, round_count: int = 7) -> list[float]:
    """Return the minimum of each of `timers` over `round_count` interleaved rounds, so machine load affects all."""
    rounds = [[timer() for timer in timers] for _ in range(round_count)]
    return [min(times_s) for times_s in zip(*rounds, strict=True)]


def measure_process(*command: object, **environment: object) -> ProcessUsage:
    """Run `command` in an empty directory with the extra variables `environment`. Exit with its output if it fails."""
    arguments = [str(argument) for argument in command]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(arguments, cwd=directory, env=variables, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall_time_s = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{output.read()[-2000:]}")
    rss_units_per_gb = 1e9 if sys.platform == "darwin" else 1e9 / 1024  # bytes on macOS, KiB on Linux
    return ProcessUsage(wall_time_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / rss_units_per_gb)


def measure_command(*arguments: object, **environment: object) -> ProcessUsage:
    """Measure `leaksim ARGUMENTS` with the extra variables `environment`, including interpreter start-up."""
    return measure_process(sys.executable, "-m", "leaksim", *arguments, **environment)


def _format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def print_results(rows: list[BenchmarkResult]) -> None:
    """Print `rows` as lines of a Markdown table."""
    for row in rows:
        value, required, goal = (_format_quantity(number, row.unit) for number in (row.value, row.required, row.goal))
        suffix = "" if row.meets_requirement else " MISSED"
        print(f"| {row.workload} | {row.baseline} | {value}{suffix} | {required} | {goal} | {row.detail} |", flush=True)
