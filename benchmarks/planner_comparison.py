"""Train a PPO policy, and compare it with three planners in one sweep: `python benchmarks/planner_comparison.py`."""

from pathlib import Path

import torch
from ppo import SIMULATOR, train_agent

from leaksim.envs import PolicyPlanner
from leaksim.planning import LatticeSampler, SamplingPlanner
from leaksim.studies import sweep

SCENARIO = "paper"
PLANNER_DIRECTORY = Path(__file__).parents[1] / "planners"
COLUMNS = {
    "crash_at_fault": ("At-fault crashes", ".0%"),
    "crash_other": ("Other crashes", ".0%"),
    "hard_brakes": ("Hard brakes", ".2f"),
    "progress": ("Progress, m", ".0f"),
    "rms_acceleration": ("RMS acceleration, m/s²", ".2f"),
    "rms_jerk": ("RMS jerk, m/s³", ".2f"),
    "comfortable": ("Comfortable", ".0%"),
}
"""The heading and the format of each metric."""


def main() -> None:
    """Print the sweep's means as a Markdown table."""
    torch.set_num_threads(1)
    planners = {
        "ppo": PolicyPlanner(train_agent(SIMULATOR, SCENARIO, seed=0)),
        "sampling": "sampling",
        "cem": f"{PLANNER_DIRECTORY / 'cem.py'}:CrossEntropy",
        "alternating": SamplingPlanner(LatticeSampler(accelerations=(-2.9, 2.9))),
    }
    run = sweep(scenario=SCENARIO, planner=planners, k=[0, 1], model_seeds=[0], baselines=False, workers=1)
    print(f"| Arm | {' | '.join(heading for heading, _ in COLUMNS.values())} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for arm, means in run.episodes.groupby("arm", sort=False)[list(COLUMNS)].mean().iterrows():
        print(f"| {arm} | {' | '.join(format(means[name], spec) for name, (_, spec) in COLUMNS.items())} |")


if __name__ == "__main__":
    main()
