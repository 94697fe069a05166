"""Measure how often the leak verdict is wrong on generated models. Exit with status 1 if a requirement is missed.

    python benchmarks/verdicts.py [--seed 2027] [--faulty 200] [--sound 50] [--output verdicts.csv]

A faulty model is harmful if a planner crashes at fault significantly more often with it than with its fault-free twin,
on other scenes than those of its leak test. No harmful model may be cleared. Of the sound models, at most 5% may be
accused, and at least 80% must be cleared.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
from model_population import GeneratedModel, KinematicModel, generate_faulty_models, generate_sound_models
from tqdm import tqdm

from leaksim.errors import PluginError
from leaksim.leakage.checks import INCONCLUSIVE
from leaksim.leakage.verdict import NO_LEAK_FOUND
from leaksim.planning import load_planner
from leaksim.rollout import RolloutConfig, run_closed_loop
from leaksim.rollout.metrics import compute_episode_metrics
from leaksim.scenes import open_source
from leaksim.studies import leak
from leaksim.units import BoolArray

EPISODE_COUNT = 150
HARM_TRAFFIC_SEED = 1
"""The leak test uses seed 0."""
SIGNIFICANCE_LEVEL = 0.05
MAX_ACCUSED_FRACTION, MIN_CLEARED_FRACTION = 0.05, 0.8


@cache
def detect_crashes(model: KinematicModel, scenario: str, planner: str) -> BoolArray:
    """Return whether `planner` crashes at fault with `model` in each episode of `scenario`."""
    source = open_source(scenario)
    scenes = source.build(source.names("val", EPISODE_COUNT), HARM_TRAFFIC_SEED)
    trace = run_closed_loop(scenes, RolloutConfig.create(source.config), model, load_planner(planner))
    return np.asarray(compute_episode_metrics(trace)["crash_at_fault"] > 0)


def measure_harm(generated: GeneratedModel) -> dict[str, Any]:
    """Return the crash counts of a model and its twin, and the result of a one-sided exact McNemar test."""
    crashes, twin_crashes = (
        detect_crashes(model, generated.scenario, generated.planner) for model in (generated.model, generated.twin)
    )
    added_count, removed_count = (crashes & ~twin_crashes).sum(), (twin_crashes & ~crashes).sum()
    p_value = scipy.stats.binom.sf(added_count - 1, added_count + removed_count, 0.5)
    return {"crashes": crashes.sum(), "twin_crashes": twin_crashes.sum(), "is_harmful": p_value < SIGNIFICANCE_LEVEL}


def evaluate_model(generated: GeneratedModel) -> dict[str, Any]:
    """Return the default leak test's verdict on a model in its scenario and, if it is faulty, its harm."""
    row = {"name": generated.name, "scenario": generated.scenario, "is_faulty": generated.model != generated.twin}
    try:
        run = leak(generated.model, generated.scenario, chunk=EPISODE_COUNT, progress=False)
        row |= run.summary.loc[0, ["verdict", "deciding_check", "text"]].to_dict()
    except PluginError as error:
        row |= {"verdict": "rejected", "deciding_check": "contract", "text": str(error)}
    harm = measure_harm(generated) if row["is_faulty"] else {"is_harmful": False}
    return row | harm | {"description": generated.description}


def list_missed_requirements(results: pd.DataFrame) -> list[str]:
    """Return a line for each requirement that `results`, rows from `evaluate_model`, do not meet."""
    is_cleared = results["verdict"] == NO_LEAK_FOUND
    lines = [f"{name} is harmful and was cleared" for name in results.loc[is_cleared & results["is_harmful"], "name"]]
    sound_verdicts = results.loc[~results["is_faulty"], "verdict"]
    if (accused := (~sound_verdicts.isin((NO_LEAK_FOUND, INCONCLUSIVE))).mean()) > MAX_ACCUSED_FRACTION:
        lines.append(f"{accused:.0%} of the sound models were accused")
    if (cleared := (sound_verdicts == NO_LEAK_FOUND).mean()) < MIN_CLEARED_FRACTION:
        lines.append(f"only {cleared:.0%} of the sound models were cleared")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=2027, help="the seed of the generated models")
    parser.add_argument("--faulty", type=int, default=200, help="the number of faulty models")
    parser.add_argument("--sound", type=int, default=50, help="the number of sound models")
    parser.add_argument("--workers", type=int, help="the number of processes, by default one per core")
    parser.add_argument("--output", type=Path, help="a CSV file for each model's result")
    arguments = parser.parse_args()
    models = generate_faulty_models(arguments.seed, arguments.faulty)
    models += generate_sound_models(arguments.seed, arguments.sound)
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers
    with ProcessPoolExecutor(arguments.workers) as pool:
        results = pd.DataFrame(list(tqdm(pool.map(evaluate_model, models), total=len(models))))
    if arguments.output:
        results.to_csv(arguments.output, index=False)
    groups = np.select([results["is_harmful"], results["is_faulty"]], ["harmful", "faulty, not harmful"], "sound")
    print(pd.crosstab(groups, results["verdict"], rownames=["models"], margins=True).to_string())
    print(*(missed_requirements := list_missed_requirements(results)), sep="\n")
    return 1 if missed_requirements else 0


if __name__ == "__main__":
    sys.exit(main())
