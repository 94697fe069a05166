"""The closed loop. All episodes plan and step in lock step, so one batched model call serves them all."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from leaksim.errors import PluginError, summarize_exception
from leaksim.models import WorldModel, bind_simulator, wrap_with_validation
from leaksim.models.protocol import get_display_name
from leaksim.planning import ACCELERATIONS, Decision, Planner, SamplingPlanner, check_plan_safety
from leaksim.planning.protocol import EpisodeStates, create_episode_states
from leaksim.planning.sampling import enable_lazy_search, is_builtin_planner
from leaksim.plans import Plans, constant_acceleration
from leaksim.plans.plan import MAX_LATERAL_SLOPE, MAX_LATERAL_STEP_M
from leaksim.rollout.config import RolloutConfig
from leaksim.rollout.trace import EGO_STATE_DTYPE, Trace
from leaksim.scenes import SceneBatch
from leaksim.sim import History, SignalState, Simulator
from leaksim.sim.hard_brakes import is_hard_brake
from leaksim.sim.measurements import read_measurements
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray, IntArray

MAX_PLAN_ACCELERATION = 10.0
"""The maximum magnitude of the acceleration that a planner may command, in m/s²."""
MILD_BRAKE_ACCELERATION = -2.0
"""A hard brake is unnecessary if a candidate with this acceleration in m/s², or a higher one, is front-safe."""


def _validate_decision(decision: Decision, history: History, planner: Planner, offsets: tuple[float, float]) -> None:
    """Raise `PluginError` if `decision` is malformed, or if a selected first step is infeasible or leaves `offsets`."""

    def create_error(violation: str, episode_index: int = 0) -> PluginError:
        return PluginError(f"planner {get_display_name(planner)} {violation} ({history.describe_scene(episode_index)})")

    if not (isinstance(decision, Decision) and isinstance(decision.plans, Plans)):
        raise create_error("must return a Decision whose plans are a Plans object")
    chosen = np.asarray(decision.chosen)
    scene_count, plan_count, _ = decision.plans.progress.shape
    if (
        scene_count != len(history)
        or chosen.shape != (scene_count,)
        or np.shape(decision.safe) != (scene_count, plan_count)
    ):
        raise create_error(f"must return plans [B, P, T], chosen [B] and safe [B, P], with B = {len(history)}")
    if chosen.dtype.kind not in "iu" or not ((chosen >= 0) & (chosen < plan_count)).all():
        raise create_error(f"must return integers from 0 to {plan_count - 1} in chosen")
    plan = decision.plans.select(chosen)
    distance = plan.progress[:, 0, 0]
    lateral_distance = np.abs(plan.offset[:, 0, 0] - history.offset)
    is_feasible = (
        (distance >= 0)
        & (np.abs(plan.get_first_acceleration(history.speed)) <= MAX_PLAN_ACCELERATION + 1e-6)
        & (lateral_distance <= np.minimum(MAX_LATERAL_STEP_M, MAX_LATERAL_SLOPE * distance) + 1e-6)
    )
    if not is_feasible.all():
        raise create_error(
            f"selected a plan that is not finite, reverses, exceeds ±{MAX_PLAN_ACCELERATION:g} m/s2, or moves "
            f"laterally by over {MAX_LATERAL_SLOPE:g} of its progress or {MAX_LATERAL_STEP_M:g} m per step",
            int(is_feasible.argmin()),
        )
    offsets_m = plan.offset[:, 0, 0]
    is_outside = (offsets_m < np.minimum(offsets[0], history.offset) - 1e-6) | (
        offsets_m > np.maximum(offsets[1], history.offset) + 1e-6
    )
    if is_outside.any():
        raise create_error(
            f"moved the ego to an offset of {offsets_m[is_outside][0]:.2f} m, outside task.offsets = "
            f"({offsets[0]:g}, {offsets[1]:g}); a scenario sets those in [planner]",
            int(is_outside.argmax()),
        )


def query_planner(
    simulator: Simulator,
    model: WorldModel,
    planner: Planner,
    rollout_config: RolloutConfig,
    episode_states: EpisodeStates | None = None,
    episode_indices: IntArray | None = None,
) -> tuple[History, Decision]:
    """Return the history and the validated decision for each active episode.

    Args:
        simulator: the episodes. It is not stepped.
        model: the world model that the planner queries.
        planner: the planner.
        rollout_config: the source of the planner's task.
        episode_states: the planner's state for every episode of `simulator`, which it may modify. By default they are
            new, as at a first decision.
        episode_indices: the active episodes to plan for, by default all of them.
    """
    episode_indices = simulator.get_active_episode_indices() if episode_indices is None else episode_indices
    history = simulator.history(episode_indices)
    task = rollout_config.create_task(simulator, episode_indices)
    episode_states = create_episode_states(len(simulator.scenes)) if episode_states is None else episode_states
    task = replace(task, episode_states=tuple(episode_states[index] for index in episode_indices.tolist()))
    if not is_builtin_planner(planner):
        task = replace(task, measurements=read_measurements(simulator, episode_indices))
    try:
        bound_model = bind_simulator(wrap_with_validation(model), simulator)
        decision = planner.plan(bound_model, history, task)
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"planner {get_display_name(planner)} raised {summarize_exception(error)} ({history.describe_scene(0)})"
        ) from error
    if not isinstance(planner, SamplingPlanner):
        history = simulator.history(episode_indices)  # a user's planner may have modified its input
    _validate_decision(decision, history, planner, rollout_config.scene_config.offsets)
    return history, decision


def is_brake_unnecessary(simulator: Simulator, rollout_config: RolloutConfig, episode_indices: IntArray) -> BoolArray:
    """Return whether a candidate at or above `MILD_BRAKE_ACCELERATION` is front-safe against the ground truth.

    Args:
        simulator: the episodes, before the brake is applied.
        rollout_config: the source of the headway and horizon.
        episode_indices: the episodes to check. The result has one entry for each.
    """
    history = simulator.history(episode_indices)
    accelerations = [acceleration for acceleration in ACCELERATIONS if acceleration >= MILD_BRAKE_ACCELERATION]
    plans = constant_acceleration(history, accelerations, horizon=rollout_config.horizon)
    ground_truth = simulator.true_futures(plans, episode_indices)
    task = rollout_config.create_task(simulator, episode_indices)
    return check_plan_safety(history, plans, ground_truth.positions, task, ground_truth.valid).front.min(axis=1) <= 0


def _find_next_red_lights(simulator: Simulator, episode_indices: IntArray) -> FloatArray | float:
    """Return the station [B] in m of the next red signal in each episode at `episode_indices`; inf if none."""
    scenes, state = simulator.scenes, simulator.state
    if not scenes.signal_states.size:
        return math.inf
    ticks = np.minimum(state.episodes["tick"][episode_indices], scenes.signal_states.shape[2] - 1)
    stations = scenes.signals[episode_indices, :, 3]
    is_ahead = stations >= state.agent_states["station"][episode_indices, :1]
    return stations.min(
        axis=1, where=is_ahead & (scenes.signal_states[episode_indices, :, ticks] == SignalState.RED), initial=np.inf
    )


def _extend_plan(plan: Plans, horizon: int) -> FloatArray:
    """Return the progress and offset [B, `horizon`, 2] of `plan` [B, 1, T], continued at its last step's speed."""
    states = np.stack([plan.progress[:, 0], plan.offset[:, 0]], axis=-1)
    if states.shape[1] == horizon:
        return states
    last_steps = np.diff(states, axis=1, prepend=0.0)[:, -1:] * (1.0, 0.0)
    return np.hstack([states, states[:, -1:] + last_steps * np.arange(1, horizon - states.shape[1] + 1)[:, None]])


def step_and_record(
    simulator: Simulator,
    rollout_config: RolloutConfig,
    trace: Trace,
    plan: Plans | None,
    has_safe_plan: BoolArray | bool = True,
) -> None:
    """Advance the B active episodes by one decision, and record it.

    Args:
        simulator: the episodes, which are stepped in place.
        rollout_config: the settings for classifying a hard brake as unnecessary.
        trace: the trace to write to.
        plan: [B, 1, T] the plan whose first step is executed, or None for the logged driver.
        has_safe_plan: [B] whether the planner predicted any candidate to be safe.
    """
    episode_indices = simulator.get_active_episode_indices()
    decision_indices = trace.get_decision_index(simulator, episode_indices)
    cells = episode_indices, decision_indices
    ego_states = simulator.state.agent_states[:, 0]
    recorded_ego_states = ego_states[list(EGO_STATE_DTYPE.fields or ())]  # a view
    trace.ego_before[cells] = recorded_ego_states[episode_indices]
    speed = ego_states["speed"][episode_indices]
    red_light_stations = _find_next_red_lights(simulator, episode_indices)
    simulator_before_step = simulator
    if plan is None:  # the logged driver's acceleration is known only after the step
        simulator_before_step = copy(simulator)
        simulator_before_step.state = simulator.state.copy()
        trace.tick_metrics[cells] = simulator.step()
        acceleration = (ego_states["speed"][episode_indices] - speed) / DECISION_DT_S
    else:
        acceleration = plan.get_first_acceleration(speed)
    is_braking_hard = is_hard_brake(acceleration, speed)
    trace.is_active[cells] = True
    trace.acceleration[cells] = acceleration
    trace.is_hard_brake[cells] = is_braking_hard
    trace.has_no_safe_plan[cells] = np.logical_not(has_safe_plan)
    if is_braking_hard.any():
        braking_episode_indices = episode_indices[is_braking_hard]
        is_unnecessary = is_brake_unnecessary(simulator_before_step, rollout_config, braking_episode_indices)
        trace.is_unnecessary_brake[braking_episode_indices, decision_indices[is_braking_hard]] = is_unnecessary
    if plan is not None:
        trace.tick_metrics[cells] = simulator.step(plan)
        trace.chosen_plans[cells] = _extend_plan(plan, simulator.horizon)
    trace.ego_after[cells] = recorded_ego_states[episode_indices]
    trace.has_run_red_light[cells] = ego_states["station"][episode_indices] > red_light_stations


def run_closed_loop(
    scenes: SceneBatch,
    rollout_config: RolloutConfig,
    model: WorldModel | None,
    planner: Planner | None = None,
    on_decision: Callable[[Decision], None] | None = None,
) -> Trace:
    """Run every episode to its end, and return the trace.

    Args:
        scenes: the scenes, one for each episode.
        rollout_config: the rollout's settings.
        model: the planner's world model, or None for the logged driver.
        planner: the planner, by default `SamplingPlanner()`.
        on_decision: receives each validated decision, with a row for each active episode.
    """
    if model is not None:
        model = wrap_with_validation(model)
        rollout_config = rollout_config.support_models(model)
    simulator = rollout_config.create_simulator(scenes)
    planner = enable_lazy_search(planner or SamplingPlanner())
    trace, episode_states = Trace.create_empty(simulator), create_episode_states(len(scenes))
    while len(simulator.get_active_episode_indices()):
        if model is None:
            step_and_record(simulator, rollout_config, trace, None)
        else:
            _, decision = query_planner(simulator, model, planner, rollout_config, episode_states)
            if on_decision:
                on_decision(decision)
            plan = decision.plans.select(np.asarray(decision.chosen))
            step_and_record(simulator, rollout_config, trace, plan, np.any(decision.safe, axis=1))
    return trace
