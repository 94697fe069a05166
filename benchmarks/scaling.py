"""CPU time and peak memory of each command at its base size and at ten times that size, including start-up.

python benchmarks/scaling.py [FILTER ...]    # only the rows whose label contains one of these substrings
"""

import csv
import math
import sys
import tempfile
from pathlib import Path

from measure import measure_command

PLUGIN_SPEC = f"{Path(__file__).resolve().parents[1]}/planners/car_following.py:model"
CHEAP_MODELS_PATH = Path(__file__).resolve().with_name("cheap_models.py")
DOSE_COMMAND = "sweep --k 1 --model-seeds 0 --no-baselines --workers 1"
WORKLOADS = {
    "`sweep`, episodes": ("sweep --workers 1 --episodes {size} --out {directory}/sweep-{size}", 150),
    "`report` of that sweep, episodes": ("report {directory}/sweep-{size}", 150),
    "`view --record` of that sweep, episodes": ("view {directory}/sweep-{size} --record a.gif --seconds 2", 150),
    "One dose, episodes": (DOSE_COMMAND + " --episodes {size}", 1500),
    "One dose with both repairs, episodes": (DOSE_COMMAND + " --repair past-only g-computation --episodes {size}", 150),
    "One dose on `dense`, candidates": (
        DOSE_COMMAND + " --scenario dense --episodes 30 --planner random --planner-args count={size}",
        50,
    ),
    "One dose on a crowded log, vehicles": (DOSE_COMMAND + " --data {directory}/crowd-{size}.csv", 40),
    "One dose of a slow plug-in, episodes": (DOSE_COMMAND + " --model {plugin} --episodes {size}", 15),
    "`leak`, episodes": ("leak --workers 1 --episodes {size}", 150),
    "`leak` with both repairs, episodes": (
        "leak --workers 1 --repair past-only g-computation --episodes {size}",
        150,
    ),
    "`leak` of a plug-in with six modes at 10 Hz, episodes": ("leak --model {cheap}:Modes --episodes {size}", 30),
    "`leak` of a `FromTracks` plug-in, episodes": ("leak --model {cheap}:tracks_model --episodes {size}", 30),
    "`leak` of a plug-in on a crowded log, vehicles": (
        "leak --model {cheap}:Plain --data {directory}/crowd-{size}.csv",
        40,
    ),
    "`logs`, episodes": ("logs --episodes {size} --out {directory}/logs-{size}.csv", 1200),
    "`data` on those logs, episodes": ("data {directory}/logs-{size}.csv", 1200),
    "`view --record`, seconds": ("view --record a.mp4 --seconds {size}", 10),
    "`policy`, episodes": ("policy --workers 1 --episodes {size}", 150),
    "`decide`, episodes": ("decide --workers 1 --episodes {size}", 150),
    "`judged`, episodes": ("judged --workers 1 --episodes {size}", 150),
}
"""The command template and base `size` of each row, by label."""


def write_crowded_log(path: Path, vehicle_count: int) -> None:
    """Write to `path` a track table of 40 scenes: the ego and `vehicle_count` vehicles on a nine-lane curve."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["scene", "split", "track", "time", "x", "y", "heading", "length", "width"])
        for scene in range(40):
            split = "train" if scene < 10 else "val"
            for agent_index in range(vehicle_count + 1):
                lane = (agent_index + 4) % 9 - 4
                index_in_lane = (agent_index + 4) // 9
                radius = 400 - 3.5 * lane
                start_station = 16 * ((index_in_lane + 1) // 2) * (-1) ** index_in_lane  # alternately behind and ahead
                for step in range(41):
                    angle = (start_station + 4 * step + math.sin(scene + lane + step / 5)) / 400
                    pose = radius * math.sin(angle), 400 - radius * math.cos(angle), angle
                    writer.writerow([scene, split, agent_index or "ego", step / 2, *pose, 4.5, 1.9])


def main(filters: list[str]) -> None:
    """Print the rows whose label contains one of `filters`, or all rows if it is empty."""
    print("| Work, and what grows | Size | CPU seconds | Peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for vehicle_count in (40, 400):
            write_crowded_log(Path(directory, f"crowd-{vehicle_count}.csv"), vehicle_count)
        for label, (template, base_size) in WORKLOADS.items():
            if filters and not any(substring in label for substring in filters):
                continue
            usages = []
            for size in (base_size, 10 * base_size):
                arguments = [
                    token.format(size=size, directory=directory, plugin=PLUGIN_SPEC, cheap=CHEAP_MODELS_PATH)
                    for token in template.split()
                ]
                if "--data" in arguments or "--scenario" in arguments:
                    measure_command(*arguments, "--dry-run")  # trains the reference networks outside the measurement
                usages.append(measure_command(*arguments))
            cpu_times = " → ".join(f"{usage.cpu_time_s:.1f}" for usage in usages)
            peak_memory = " → ".join(f"{usage.peak_memory_gb:.2f}" for usage in usages)
            print(f"| {label} | {base_size:,} → {10 * base_size:,} | {cpu_times} | {peak_memory} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
