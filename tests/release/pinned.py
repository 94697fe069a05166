"""Results that a refactoring must not change, computed through the API of release 0.1.0.

Running this file with that release installed writes `expected/`. Do not run it with a later version.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd

from leaksim.models import References, repaired
from leaksim.plans import constant_acceleration
from leaksim.scenes import open_source
from leaksim.studies import leak, logs, score_answers, sweep

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = Path(__file__).parent / "expected"
SCENARIOS = (
    "bend", "crossing", "cut-in", "dense", "lane-change", "merge", "paper", "quick-driver", "red-light",
    "stop-and-go", FIXTURES / "tailgater.toml",
)  # fmt: skip


def compute_scenes():
    """Return every agent's state at 10 s intervals, in one episode of each scenario for each of two seeds."""
    tables = [
        logs(scenario, episodes=1, split=split, seed=seed)
        .query("time % 10 == 0")
        .assign(scenario=Path(scenario).stem, seed=seed)
        for scenario in SCENARIOS
        for split, seed in (("train", 0), ("val", 7))
    ]
    return pd.concat(tables, ignore_index=True).drop(columns="split")


def compute_predictions():
    """Return each shipped network's positions at 3 s, for the first four agents under three plans."""
    env = gym.make("leaksim:leaksim/Sim-v0")
    env.reset(seed=0, options={"scene": "val-00003"})
    history, references = env.unwrapped.history(), References(open_source("paper"))
    poses = constant_acceleration(history, [-3.0, 0.0, 2.0]).poses(history)
    rows = []
    for seed in range(3):
        models = {name: references.get(name, seed) for name in ("causal", "next-step", "whole-plan", "plan-blind")}
        models["g-computation"] = repaired(models["whole-plan"], "g-computation", references, seed)
        for name, model in models.items():
            positions = model.predict(history, poses)[0, :, :4, -1]
            rows += [(name, seed, plan, agent, *positions[plan, agent]) for plan, agent in np.ndindex(3, 4)]
    return pd.DataFrame(rows, columns=["model", "model_seed", "plan", "agent", "x", "y"])


def compute_episode_metrics():
    """Return the `episodes` table of a short sweep that has every kind of arm."""
    repairs = ["past-only", "g-computation"]
    return sweep([0, 1, 3], model_seeds=0, repair=repairs, placebo=True, episodes=3, seed=1, progress=False).episodes


def compute_stored_weights_betas():
    """Return the β of the stored weights file in the stored scenario."""
    run = leak(FIXTURES / "whole-plan.safetensors", FIXTURES / "tailgater.toml", episodes=6, progress=False)
    return run.leak.query("protocol == 'probe'")[["plans", "relation", "horizon", "beta", "true_beta", "scenes"]]


def compute_exchange_readings():
    """Return the readings of the stored exchange directory."""
    run = score_answers(FIXTURES / "exchange", progress=False)
    return run.readings[["scene", "relation", "ego_shift", "vehicle_shift"]]


PINNED_RESULTS = {
    "scenes": compute_scenes,
    "predictions": compute_predictions,
    "episode_metrics": compute_episode_metrics,
    "stored_weights_betas": compute_stored_weights_betas,
    "exchange_readings": compute_exchange_readings,
}

if __name__ == "__main__":
    for result_name, compute_table in PINNED_RESULTS.items():
        compute_table().to_csv(EXPECTED / f"{result_name}.csv", index=False, float_format="%.10g")
