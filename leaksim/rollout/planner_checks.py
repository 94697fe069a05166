"""Checks that a user's planner returns valid decisions which depend only on each episode's own past."""

from collections.abc import Iterator

import numpy as np

from leaksim.errors import PluginError
from leaksim.models import ConstantVelocity
from leaksim.models.conformance import ContractCheck
from leaksim.models.protocol import get_display_name
from leaksim.planning import Planner
from leaksim.planning.protocol import create_episode_states
from leaksim.rollout.closed_loop import query_planner
from leaksim.rollout.config import RolloutConfig
from leaksim.scenes import SceneBatch
from leaksim.units import FloatArray

CHECKED_SCENE_COUNT = 4
_DECISION_COUNT = 7
"""A prime, so that a planner that cycles through fewer plans starts the next rollout in another phase."""
_TOLERANCE_M = 1e-3
_STATE_HINT = "keep state between decisions in task.episode_states, not in the planner"


def _run_episodes(
    planner: Planner, scenes: SceneBatch, rollout_config: RolloutConfig, first_episode_length: int = _DECISION_COUNT
) -> FloatArray:
    """Return the first step [B, `_DECISION_COUNT`, 2] of each plan that `planner` selects; NaN after an episode's end.

    It drives `scenes` under `rollout_config` with constant velocity. The first ends after `first_episode_length`.
    """
    simulator, episode_states = rollout_config.create_simulator(scenes), create_episode_states(len(scenes))
    steps = np.full((len(scenes), _DECISION_COUNT, 2), np.nan)
    for decision_index in range(_DECISION_COUNT):
        simulator.state.episodes["is_done"][0] |= decision_index == first_episode_length
        if len(episode_indices := simulator.get_active_episode_indices()):
            _, decision = query_planner(simulator, ConstantVelocity(), planner, rollout_config, episode_states)
            plan = decision.plans.select(np.asarray(decision.chosen))
            steps[episode_indices, decision_index] = np.column_stack([plan.progress[:, 0, 0], plan.offset[:, 0, 0]])
            simulator.step(plan)
    return steps


def run_planner_checks(planner: Planner, scenes: SceneBatch, rollout_config: RolloutConfig) -> Iterator[ContractCheck]:
    """Yield the result of each check of `planner`, from short rollouts of the first `scenes` under `rollout_config`."""
    scenes = scenes.take(slice(CHECKED_SCENE_COUNT))
    try:
        expected = _run_episodes(planner, scenes, rollout_config)
    except PluginError as error:
        yield ContractCheck("valid decisions", "failed", str(error))
        return
    yield ContractCheck("valid decisions", "passed")
    rows = np.arange(len(scenes))
    for name, checked_rows, first_episode_length, condition, hint in (
        ("repeatability", rows, _DECISION_COUNT, "are driven again", f"{_STATE_HINT}, and sample from history.seed"),
        ("episodes that end", rows[::-1], 2, "are reordered and one ends early", _STATE_HINT),
        ("independence of rows", rows[-1:], _DECISION_COUNT, "are driven alone", "plan each scene from its own row"),
    ):
        try:
            steps = _run_episodes(planner, scenes.take(checked_rows), rollout_config, first_episode_length)
        except PluginError as error:
            yield ContractCheck(name, "failed", f"when the same scenes {condition}, {error}; {hint}")
            continue
        if (differences_m := np.nan_to_num(np.abs(steps - expected[checked_rows]))).max() > _TOLERANCE_M:
            scene_name = scenes.names[checked_rows[differences_m.max(axis=(1, 2)).argmax()]]
            difference_text = f"a step in scene {scene_name} differs by {differences_m.max():.3f} m"
            yield ContractCheck(name, "failed", f"when the same scenes {condition}, {difference_text}; {hint}")
        else:
            yield ContractCheck(name, "passed")


def enforce_planner_contract(planner: Planner, scenes: SceneBatch, rollout_config: RolloutConfig) -> None:
    """Raise `PluginError` at the first failure of `run_planner_checks` for `planner`, `scenes` and `rollout_config`."""
    _run_episodes(planner, scenes.take(slice(1)), rollout_config, 1)  # an exception keeps its traceback
    for check in run_planner_checks(planner, scenes, rollout_config):
        if check.outcome == "failed":
            raise PluginError(f"planner {get_display_name(planner)} fails the check {check.check!r}: {check.detail}")
