"""The measurements that the benchmarks of streamed readers share."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import measure_process

BUILT_SCENE_COUNT = 20
_OPEN_CODE = "import sys; from leaksim.scenes.logs import open_log; log = open_log(sys.argv[1])"
_BUILD_CODE = f"{_OPEN_CODE}; log.build(log.names('val', {BUILT_SCENE_COUNT}))"


def run_read_benchmark(description: str | None, write_split: Callable[[Path, int], Path], full_count: int) -> None:
    """Print the time and peak memory of reading N and 10 N scenes, and a linear extrapolation to `full_count`.

    `write_split(root, count)` writes a val split of `count` scenes under `root`, and returns its directory.
    """
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scenes", type=int, default=100, help="N")
    small_count = parser.parse_args().scenes
    codes = {
        "first open": _OPEN_CODE,
        "cached open": _OPEN_CODE,
        f"cached open, build {BUILT_SCENE_COUNT}": _BUILD_CODE,
    }
    print(f"{'scenes':>7}{'input GB':>10}  {'step':24}{'wall s':>8}{'CPU s':>8}{'peak GB':>9}")
    first_open_usages = []
    with tempfile.TemporaryDirectory() as root:
        environment = {"LEAKSIM_CACHE": Path(root, "cache")}
        # Compile the kernels before any measurement.
        measure_process(sys.executable, "-c", _BUILD_CODE, write_split(Path(root, "warm-up"), 1), **environment)
        for count in (small_count, 10 * small_count):
            directory = write_split(Path(root, str(count)), count)
            size_gb = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e9
            for label, code in codes.items():
                usage = measure_process(sys.executable, "-c", code, directory, **environment)
                measurements = f"{usage.wall_time_s:8.1f}{usage.cpu_time_s:8.1f}{usage.peak_memory_gb:9.2f}"
                print(f"{count:7,}{size_gb:10.2f}  {label:24}{measurements}", flush=True)
                if label == "first open":
                    first_open_usages.append(usage)
    small, large = first_open_usages
    scale = (full_count - 10 * small_count) / (9 * small_count)
    cpu_time_s = large.cpu_time_s + scale * (large.cpu_time_s - small.cpu_time_s)
    print(f"extrapolated linearly, not measured: {cpu_time_s / 60:.0f} CPU min to first open {full_count:,} scenes")
