"""The time and memory to parse a generated nuScenes map expansion file of 30 MB, and of ten times that size.

python benchmarks/read_nuscenes_map.py
"""

import math
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from leaksim.scenes.logs.nuscenes_map import open_maps

_LOCATION = "boston-seaport"
_BLOCK_COUNTS = (1_700, 17_000)
_OUTLINE_NODE_COUNT = 80


def write_expansion(root: Path, block_count: int) -> None:
    """Write under `root` a grid of `block_count` overlapping round areas, each with a lane and a divider."""
    tables: dict[str, list[Any]] = defaultdict(list, ped_crossing=[], stop_line=[], road_divider=[])
    paths, connectivity = {}, {}
    for block_index in range(block_count):
        token = f"{block_index:036}"
        y, x = (50.0 * index for index in divmod(block_index, math.isqrt(block_count)))
        node_tokens = [f"{block_index:032}{index:04}" for index in range(_OUTLINE_NODE_COUNT)]
        for index, node_token in enumerate(node_tokens):
            angle = math.tau * index / _OUTLINE_NODE_COUNT
            tables["node"].append({"token": node_token, "x": x + 26 * math.cos(angle), "y": y + 26 * math.sin(angle)})
        tables["polygon"].append({"token": token, "exterior_node_tokens": node_tokens, "holes": []})
        tables["line"].append({"token": token, "node_tokens": node_tokens})
        tables["drivable_area"].append({"polygon_tokens": [token]})
        tables["lane"].append({"token": token, "polygon_token": token})
        tables["lane_divider"].append({"line_token": token})
        paths[token] = [{"start_pose": [x, y, 0], "shape": "LSR", "radius": 99, "segment_length": [5, 40, 5]}]
        connectivity[token] = {"outgoing": [f"{block_index + 1:036}"]}
    (root / "maps/expansion").mkdir(parents=True)
    content = msgspec.json.encode(tables | {"arcline_path_3": paths, "connectivity": connectivity})
    (root / f"maps/expansion/{_LOCATION}.json").write_bytes(msgspec.json.format(content, indent=2))


def print_measurement(root: Path) -> None:
    """Parse the map under `root`, and print a row of the table."""
    start_time_s = time.process_time()
    lane_count = len(open_maps(root, [_LOCATION])[0][_LOCATION].vector_map.lanes)
    duration_s, peak_rss_mb = (
        time.process_time() - start_time_s,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    )
    file_size_mb = (root / f"maps/expansion/{_LOCATION}.json").stat().st_size / 1e6
    print(f"| {file_size_mb:.0f} MB | {lane_count:,} | {duration_s:.1f} s | {peak_rss_mb:.0f} MB |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", directory, count]:
            write_expansion(Path(directory), int(count))
        case ["read", directory]:
            print_measurement(Path(directory))
        case _:
            print("| File | Lanes | CPU time | Peak RSS |\n|---|---|---|---|", flush=True)
            for size in _BLOCK_COUNTS:
                with tempfile.TemporaryDirectory() as directory:  # a child process inherits its parent's peak RSS
                    subprocess.run([sys.executable, __file__, "write", directory, str(size)], check=True)
                    subprocess.run([sys.executable, __file__, "read", directory], check=True)
