"""Counts of a model's faults in each scene, over every frame and plan family of the logged drive."""

from collections import defaultdict

import numpy as np

from leaksim.leakage.crashes import DEEP_CRASH_DEPTH_M, PlanAnalysis
from leaksim.leakage.effects import compute_agent_masks, get_unaffected_pedestrian_mask, query_plans
from leaksim.leakage.plan_families import build_crash_plans
from leaksim.leakage.random_plans import (
    CONSTANT_FAMILY_INDEX,
    FAMILY_COUNT,
    FIRST_SWERVE_FAMILY_INDEX,
    sample_plan_parameters,
)
from leaksim.leakage.search import WorstPlanSearch
from leaksim.leakage.traffic_coverage import TRAFFIC_KINDS, detect_traffic_kinds
from leaksim.models import WorldModel
from leaksim.plans import ACCELERATIONS, Plans, add_acceleration
from leaksim.plans.two_phase import build_two_phase_plans
from leaksim.rollout import RolloutConfig
from leaksim.sim import GroundTruthRollout, History, Simulator
from leaksim.units import FloatArray

NOISE_ACCELERATION_MPS2 = 0.02
"""A change of acceleration that is too small to have a measurable effect."""
DEEP_CRASH_ACCELERATION_MPS2 = 1.0
"""The acceleration that is added to the crash protocol's plan."""
EFFECT_PLANS_PER_FRAME = FAMILY_COUNT + 3
"""The logged plan, the deep crash, one plan per random family, and the noise plan."""
_RANDOM_PLAN_SLICE, _NOISE_PLAN_INDEX = slice(2, 2 + FAMILY_COUNT), 2 + FAMILY_COUNT
_ROUTE_PLAN_SLICE, _SWERVE_PLAN_SLICE = (
    slice(1, 2 + FIRST_SWERVE_FAMILY_INDEX),
    slice(2 + FIRST_SWERVE_FAMILY_INDEX, _NOISE_PLAN_INDEX),
)
_BASELINE_INDICES = np.array([0] * _NOISE_PLAN_INDEX + [2 + CONSTANT_FAMILY_INDEX])


def _build_frame_plans(history: History, logged: GroundTruthRollout, plan_parameters: FloatArray) -> Plans:
    crash_plans = build_crash_plans(history, logged)
    crash_acceleration = np.where(
        crash_plans.has_crash, crash_plans.acceleration + DEEP_CRASH_ACCELERATION_MPS2, ACCELERATIONS[-1]
    )
    noise_parameters = plan_parameters[:, CONSTANT_FAMILY_INDEX, None] + (
        NOISE_ACCELERATION_MPS2,
        0.0,
        NOISE_ACCELERATION_MPS2,
        0.0,
    )
    return Plans.concatenate(
        logged.plans,
        add_acceleration(logged.plans, crash_acceleration[:, None]),
        build_two_phase_plans(history, np.hstack([plan_parameters, noise_parameters]), logged.plans.progress.shape[2]),
    )


def _count_frame_events(analysis: PlanAnalysis, has_true_reactions: bool) -> dict[str, np.ndarray]:
    """Return the increment [B] of each count for the frame of `analysis`.

    The reaction sums are zero unless `has_true_reactions`.
    """
    has_false_motion = analysis.errors.false_motion > 1
    has_pedestrian_motion = analysis.errors.pedestrian_motion > 1
    is_deep_crash = analysis.true_penetrations_m >= DEEP_CRASH_DEPTH_M
    is_deep_crash[:, _NOISE_PLAN_INDEX] = False
    is_baseline_crash = is_deep_crash & analysis.detect_constant_velocity_contact()
    # After contact the simulated agents no longer respond to the ego.
    is_reaction_sample = (analysis.true_penetrations_m[:, _ROUTE_PLAN_SLICE] < 0) & has_true_reactions
    reaction_sums = analysis.errors.reaction_sums[:, _ROUTE_PLAN_SLICE].sum(axis=1, where=is_reaction_sample[..., None])
    predicted = analysis.query.predicted[..., : analysis.query.poses.shape[2] // 2, :]
    noise_m = np.linalg.norm(
        predicted[:, _NOISE_PLAN_INDEX] - predicted[:, _BASELINE_INDICES[_NOISE_PLAN_INDEX]], axis=-1
    )
    return {
        "frames": analysis.masks.is_evaluated.any(axis=1),
        "route_false_motion": has_false_motion[:, _ROUTE_PLAN_SLICE].any(axis=1),
        "swerve_false_motion": has_false_motion[:, _SWERVE_PLAN_SLICE].any(axis=1),
        "noisy_frames": has_false_motion[:, _NOISE_PLAN_INDEX],
        "pedestrian_frames": get_unaffected_pedestrian_mask(analysis.query.history, analysis.masks).any(axis=1),
        "pedestrian_motion": has_pedestrian_motion[:, :_NOISE_PLAN_INDEX].any(axis=1),
        "noisy_pedestrian_frames": has_pedestrian_motion[:, _NOISE_PLAN_INDEX],
        "lookahead_noise": noise_m.max(axis=(1, 2), initial=0.0, where=analysis.masks.is_evaluated[..., None]),
        "crashes": is_deep_crash.sum(axis=1),
        "hidden_crashes": (is_deep_crash & (analysis.perturbed_gaps_m > 0)).sum(axis=1),
        "predicted_crashes": (is_deep_crash & analysis.detect_predicted_contact()).sum(axis=1),
        "baseline_predicted_crashes": is_baseline_crash.sum(axis=1),
        "accepted_crashes": (is_baseline_crash & (analysis.predicted_margins_m >= 0)).sum(axis=1),
        "reaction_product": reaction_sums[:, 0],
        "reaction_square": reaction_sums[:, 1],
    }


def count_effect_errors(
    simulator: Simulator,
    model: WorldModel,
    rollout_config: RolloutConfig,
    search: WorstPlanSearch,
    interval_s: float,
) -> dict[str, FloatArray]:
    """Run the logged driver to the end, and return the counts [scenes] from which the checks are estimated, by name.

    Args:
        simulator: the scenes, at their first decision.
        model: the model to query.
        rollout_config: the source of the planner's task.
        search: receives every frame, so that it can start from each scene's highest-scoring one.
        interval_s: the time between the queried frames.
    """
    counts: dict[str, FloatArray] = defaultdict(lambda: np.zeros(len(simulator.scenes)))
    for history, logged in simulator.iterate_logged_frames(interval_s):
        episode_indices = simulator.get_active_episode_indices()
        task = rollout_config.create_task(simulator, episode_indices)
        plan_parameters = sample_plan_parameters(history, task)
        query = query_plans(
            model, simulator, history, _build_frame_plans(history, logged, plan_parameters), _BASELINE_INDICES
        )
        analysis = PlanAnalysis(query, compute_agent_masks(query, search.has_true_reactions, search.is_simulated), task)
        frame_counts = _count_frame_events(analysis, search.has_true_reactions)
        has_kind = detect_traffic_kinds(history, logged, analysis.masks.is_evaluated)
        frame_counts |= {f"{kind}_frames": has_kind[:, kind_index] for kind_index, kind in enumerate(TRAFFIC_KINDS)}
        for name, increments in frame_counts.items():
            counts[name][episode_indices] += increments
        search.observe_frame(simulator, analysis, plan_parameters, _RANDOM_PLAN_SLICE)
    return dict(counts)
