"""Compare five ways to repair the model in docs/training.md: `python benchmarks/repairs.py [SEED]`."""

import copy
import re
import sys
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leaksim.datasets import CounterfactualDataset
from leaksim.models import FromTorch, PastOnly, References, WorldModel, repaired
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from leaksim.scenes import open_scenario
from leaksim.sim import History
from leaksim.sim.agent_roles import get_measured_mask
from leaksim.studies import leak, sweep
from leaksim.training import compute_effect_loss, compute_invariance_penalty
from leaksim.units import DECISION_DT_S

TRAIN_SCENARIO, EVALUATED_SCENARIOS = "paper", ("paper", "cut-in")
TRAIN_FAMILIES = ("constant", "left", "right")
HELD_OUT_FAMILIES = ("delayed", "accelerate-brake", "brake-accelerate")
TRAIN_EPISODES, PLAN_COUNT = 400, 4


class CountingModel(FromTorch):
    """Counts the scene-plan pairs of all instances."""

    pair_count = 0

    def predict(self, history: History, plans: np.ndarray) -> Any:
        CountingModel.pair_count += plans.shape[0] * plans.shape[1]
        return super().predict(history, plans)


def train_models(seed: int) -> dict[str, WorldModel]:
    """Train on logs with `seed`, continue for as many steps with each objective, and return the five models."""
    page = (Path(__file__).parents[1] / "docs" / "training.md").read_text("utf-8")
    exec(re.findall(r'title="small_model.py"\n(.*?)```', page, re.S)[0], tutorial := dict[str, Any]())
    logs, counterfactuals = (
        CounterfactualDataset(TRAIN_SCENARIO, episodes=TRAIN_EPISODES, plans=plan_count, families=TRAIN_FAMILIES)
        for plan_count in (0, PLAN_COUNT)
    )
    torch.manual_seed(seed)
    base_module = tutorial["train"](tutorial["SmallModel"](), logs)
    unrepaired, fine_tuned, invariant = (
        CountingModel(tutorial["train"](copy.deepcopy(base_module), dataset, loss))
        for dataset, loss in (
            (logs, None),
            (counterfactuals, compute_effect_loss),
            (counterfactuals, compute_invariance_penalty),
        )
    )
    return {
        "none": unrepaired,
        "past-only": PastOnly(unrepaired),
        "g-computation": repaired(unrepaired, "g-computation", References(open_scenario(TRAIN_SCENARIO))),
        "effect loss": fine_tuned,
        "invariance penalty": invariant,
    }


def measure_effect_error(model: WorldModel, scenario: str) -> float:
    """Return the mean effect error in m of `model` under `HELD_OUT_FAMILIES`, on the val scenes of `scenario`."""
    dataset = CounterfactualDataset(scenario, split="val", plans=3, families=HELD_OUT_FAMILIES, every=2, dtype=float)
    distances_m = []
    for indices in batched(range(len(dataset)), 256, strict=False):
        batch, history = dataset[indices], dataset.get_history(indices)
        errors = model.predict(history, batch["plans"]) - batch["futures"]
        is_scored = batch["is_known"][:, 1:] & get_measured_mask(history)[:, None, :, None]
        distances_m.append(np.linalg.norm(errors[:, 1:] - errors[:, :1], axis=-1)[is_scored])
    return float(np.concatenate(distances_m).mean())


def count_queries_per_decision(model: WorldModel, scenario: str) -> float:
    """Return the network's scene-plan pairs per decision of the planner with `model`, in 20 episodes of `scenario`."""
    source, CountingModel.pair_count = open_scenario(scenario), 0
    trace = run_closed_loop(source.build(source.names("val", 20)), RolloutConfig.create(source.config), model)
    return CountingModel.pair_count * DECISION_DT_S / compute_episode_metrics(trace)["seconds"].sum()


def main(seed: int) -> None:
    models = train_models(seed)
    print(
        "| Scenario | Repair | Verdict | β | Effect error | ADE | Hard brakes | Near-miss steps | Crashes | Queries |"
    )
    for scenario in EVALUATED_SCENARIOS:
        for name, model in models.items():
            verdict = leak(model, scenario, progress=False).summary.iloc[0]
            harm = sweep(1, model=model, scenario=scenario, baselines=False, progress=False).summary.iloc[0]
            cells = (
                f"`{scenario}`",
                name,
                verdict["verdict"] + (f" (`{verdict['deciding_check']}`)" if verdict["deciding_check"] else ""),
                f"{verdict['beta']:.2f}",
                f"{measure_effect_error(model, scenario):.2f}",
                f"{verdict['error']:.2f}",
                "{hard_brakes:.1f} [{hard_brakes_low:.1f}, {hard_brakes_high:.1f}]".format_map(harm),
                f"{harm['near_miss_steps']:.2f}",
                f"{harm['crash_at_fault']:.1%}",
                f"{count_queries_per_decision(model, scenario):.1f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
