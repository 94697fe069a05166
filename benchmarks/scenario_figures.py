"""Print the manual's figures for each scenario: `python benchmarks/scenario_figures.py [SCENARIO ...]`.

Exit with status 1 if the oracle has a crash that a candidate plan would have avoided, or under 80% of the logging
driver's progress. The first run trains three networks per scenario.
"""

import re
import sys

import numpy as np
import pandas as pd

from leaksim.models import Oracle
from leaksim.planning import ACCELERATIONS
from leaksim.plans import Plans, constant_acceleration
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from leaksim.scenes import Scenario, SceneBatch, list_builtin_scenarios, open_scenario
from leaksim.sim.state import CRASH_AT_FAULT
from leaksim.studies import leak
from leaksim.units import FloatArray

EPISODE_COUNT = 1000
CHUNK_SIZE = 100
MODEL_NAMES = ("causal", "next-step", "whole-plan")
MIN_ORACLE_PROGRESS_RATIO = 0.8


def is_crash_avoidable(scene: SceneBatch, rollout_config: RolloutConfig, executed_steps: FloatArray) -> bool:
    """Return whether any candidate plan would have avoided the at-fault crash that ended an episode.

    From each decision within one horizon of the crash, every candidate is executed for a full horizon in the
    simulator, so the answer does not depend on the planner's safety check.

    Args:
        scene: a batch of one scene.
        rollout_config: the settings of the original rollout.
        executed_steps: [D, 2] the ego's distance and final offset in m at each decision up to the crash.
    """
    candidate_count = len(ACCELERATIONS)
    for decision_index in range(max(len(executed_steps) - rollout_config.horizon, 0), len(executed_steps)):
        simulator = rollout_config.create_simulator(scene.take([0] * candidate_count))
        for step in executed_steps[:decision_index]:
            simulator.step(Plans(*np.broadcast_to(step[:, None, None, None], (2, candidate_count, 1, 1))))
        for _ in range(rollout_config.horizon):
            if len(rows := simulator.get_active_episode_indices()):
                accelerations = np.array(ACCELERATIONS)[rows, None]
                simulator.step(constant_acceleration(simulator.history(), accelerations, horizon=1))
        if (simulator.state.episodes["crash"] != CRASH_AT_FAULT).any():
            return True
    return False


def run_episodes(scenario: Scenario, model: Oracle | None) -> pd.DataFrame:
    """Return the metrics of each episode of `scenario`, with `avoidable` set if it ended in an avoidable crash.

    A `model` of None selects the logging driver, whose crashes are not tested.
    """
    scene_names = scenario.names("val", EPISODE_COUNT)
    rollout_config = RolloutConfig.create(scenario.config)
    chunks = []
    for start in range(0, EPISODE_COUNT, CHUNK_SIZE):
        scenes = scenario.build(scene_names[start : start + CHUNK_SIZE])
        trace = run_closed_loop(scenes, rollout_config, model)
        metrics = pd.DataFrame(compute_episode_metrics(trace)).assign(avoidable=False)
        if model is not None:
            for row in np.flatnonzero(metrics["crash_at_fault"]).tolist():
                executed_steps = trace.executed_steps[row, trace.is_active[row]]
                metrics.loc[row, "avoidable"] = is_crash_avoidable(scenes.take([row]), rollout_config, executed_steps)
        chunks.append(metrics)
    return pd.concat(chunks)


def compute_true_effects(scenario: Scenario) -> pd.DataFrame:
    """Compute the ground-truth effect of the plan, with a row per logged frame of `scenario` and a column per group.

    The effect is the maximum, over the group's vehicles, of the distance in m at 3 s between their positions under
    plans of -4 and +2 m/s².
    """
    simulator = RolloutConfig.create(scenario.config).create_simulator(scenario.build(scenario.names("val")))
    group_names = [re.sub(r"-\d+$", "", track) for track in simulator.scenes.tracks[0, 1:]]
    effects_m = []
    for history, _ in simulator.iterate_logged_frames():
        final_positions = simulator.true_futures(constant_acceleration(history, [-4.0, 2.0])).positions[:, :, :, -1]
        effects_m.append(np.linalg.norm(final_positions[:, 1] - final_positions[:, 0], axis=-1))
    return pd.DataFrame(np.concatenate(effects_m).T, group_names).groupby(level=0, sort=False).max().T


def compute_beta_table(scenario: Scenario) -> pd.DataFrame:
    """Compute the true β and each model's on `scenario`: every role at 2 s, the lead at 1 s, and the lateral probe."""
    table = leak(MODEL_NAMES, scenario, workers=1, progress=False).leak.query("plans == 'all' and scenes >= 10")
    probe_query = "protocol == 'probe' and (horizon == 2 or (horizon == 1 and relation == 'lead'))"
    table = table.query(f"({probe_query}) or (protocol == 'sideways' and horizon == 2 and relation == 'adjacent')")
    protocol_suffix = np.where(table["protocol"] == "sideways", ", sideways", "")
    table = table.assign(label=table["relation"] + protocol_suffix + table["horizon"].map(", {:g} s".format))
    beta_table = table.pivot_table("beta", "label", "model", sort=False)[list(MODEL_NAMES)]
    beta_table.insert(0, "true", table.groupby("label")["true_beta"].first())
    return beta_table


def print_scenario_report(name: str) -> bool:
    """Print the tables of the scenario `name` as Markdown, and return whether the oracle passes both checks."""
    scenario = open_scenario(name)
    logged, oracle = run_episodes(scenario, None), run_episodes(scenario, Oracle())
    progress_ratio = oracle["progress"].mean() / logged["progress"].mean()
    print(f"## {name}\n\n| Driver | At fault | Other crashes | Progress, m | Hard brakes |\n|---|---|---|---|---|")
    for driver, metrics in (("logging", logged), ("oracle", oracle)):
        crash_rates = " | ".join(f"{metrics[column].mean():.1%}" for column in ("crash_at_fault", "crash_other"))
        print(f"| {driver} | {crash_rates} | {metrics['progress'].mean():.0f} | {metrics['hard_brakes'].mean():.2f} |")
    print(f"\nOracle: {progress_ratio:.0%} of the progress, {oracle['avoidable'].sum()} avoidable crashes.\n")
    print("| Vehicles | Moments with a true effect | Largest, m |\n|---|---|---|")
    for group_name, effects_m in compute_true_effects(scenario).items():
        print(f"| `{group_name}` | {(effects_m > 0).mean():.1%} | {effects_m.max():.3g} |")
    print(f"\n| β | true | {' | '.join(MODEL_NAMES)} |\n|---|---|---|---|---|")
    for label, betas in compute_beta_table(scenario).iterrows():
        print(f"| {label} | {' | '.join(f'{beta:z.2f}' for beta in betas)} |")
    print(flush=True)
    return progress_ratio >= MIN_ORACLE_PROGRESS_RATIO and not oracle["avoidable"].any()


if __name__ == "__main__":
    passed = [print_scenario_report(name) for name in sys.argv[1:] or list_builtin_scenarios()]
    sys.exit(0 if all(passed) else 1)
