"""The effect error of each plan, and the fault measures derived from it.

    effect error = (model[plan] - model[baseline]) - (truth[plan] - truth[baseline])

It is zero for the oracle, and the forecasting error that both plans share cancels out of it.
"""

import math
from dataclasses import dataclass

import numpy as np

from leaksim.geometry.frames import rotate_to_frame
from leaksim.geometry.lanes import MAX_ALIGNED_HEADING_RAD
from leaksim.jit import kernel
from leaksim.models import WorldModel, bind_simulator
from leaksim.plans import Plans
from leaksim.portable.prediction import ModelOutput, compute_mean_positions
from leaksim.sim import AgentType, GroundTruthRollout, History, Simulator
from leaksim.units import BoolArray, FloatArray, IntArray

BASE_TOLERANCE_M = 0.5
"""The false motion that is tolerated for any pair of plans."""
SHIFT_TOLERANCE = 0.5
"""The fraction of the ego's shift that is tolerated in addition, in the same direction."""
CROSS_SHIFT_TOLERANCE = 0.1
"""The fraction of the ego's longitudinal shift that is tolerated across an unaffected agent's heading."""
PEDESTRIAN_TOLERANCE_M = 0.5
"""The false motion of a pedestrian that is tolerated, in any direction. It does not grow with the ego's shift, because
a pedestrian's whole travel over the horizon is less than the ego's shift under most plans. It is a third of a second
of walking, and more than the planner's `PEDESTRIAN_CLEARANCE_M`."""
SEVERE_MARGIN_M = 2.0
"""False motion that exceeds its tolerance by this much is a counterexample by itself."""
SIGNIFICANT_SHIFT_FRACTION = 0.15
"""An effect error under `BASE_TOLERANCE_M` plus this fraction of the ego's shift cannot hide a crash."""
MIN_REACTION_M = 0.5
"""The smallest ground-truth effect that is included in the reaction slope."""
_MAX_UNAFFECTED_EFFECT_M = 0.1
_NEAR_LONGITUDINAL_RANGE_M, _NEAR_LATERAL_RANGE_M = 35.0, 4.0


@dataclass(frozen=True)
class PlanQuery:
    """A model's predictions and the ground truth for the same plans.

    Attributes:
        history: the model's input, B scenes.
        plans: [B, P, T].
        poses: [B, P, T, 3] the plans in the ego frame.
        prediction: the model's output.
        predicted: [B, P, N, T, 2] its expected positions in m, in the ego frame.
        truth: the ground-truth rollout of each plan.
        baseline_indices: [P] the index of the plan that each plan is compared with.
    """

    history: History
    plans: Plans
    poses: FloatArray
    prediction: ModelOutput
    predicted: FloatArray
    truth: GroundTruthRollout
    baseline_indices: IntArray


def query_plans(
    model: WorldModel, simulator: Simulator, history: History, plans: Plans, baseline_indices: IntArray
) -> PlanQuery:
    """Query `model` and `simulator`, whose current state is `history`, with `plans` and their `baseline_indices`."""
    poses = plans.poses(history)
    prediction = bind_simulator(model, simulator).predict(history, poses)
    predicted = np.require(compute_mean_positions(prediction), np.float64, ["C", "W"])
    return PlanQuery(history, plans, poses, prediction, predicted, simulator.true_futures(plans), baseline_indices)


@dataclass(frozen=True)
class AgentMasks:
    """The classification of one frame's agents.

    Attributes:
        is_evaluated: [B, N] whether its true effect is known and it is near the ego, in the ground truth or the
            prediction.
        is_unaffected: [B, N] whether its ground-truth trajectory is the same under every plan.
    """

    is_evaluated: BoolArray
    is_unaffected: BoolArray

    def merge(self, other: AgentMasks) -> AgentMasks:
        """Return the masks for the plans of both `self` and `other`, which are from the same frame."""
        return AgentMasks(self.is_evaluated | other.is_evaluated, self.is_unaffected & other.is_unaffected)


@dataclass(frozen=True)
class EffectErrors:
    """The effect errors of a `PlanQuery`.

    Attributes:
        false_motion: [B, P] the largest ratio of false motion to its tolerance. A value above 1 is a fault.
        pedestrian_motion: [B, P] the same for unaffected pedestrians, whom `false_motion` excludes.
        severe_false_motion: [B, P] the larger of both, with `SEVERE_MARGIN_M` added to the tolerance.
        worst_slot: [B, P] the slot of the agent that maximizes `severe_false_motion`.
        worst_step: [B, P] the step of that maximum.
        reaction_sums: [B, P, 2] the sums of model effect · true effect and of true effect², in m².
        perturbed_positions: [B, P, N, T, 2] the true positions plus each significant effect error.
    """

    false_motion: FloatArray
    pedestrian_motion: FloatArray
    severe_false_motion: FloatArray
    worst_slot: IntArray
    worst_step: IntArray
    reaction_sums: FloatArray
    perturbed_positions: FloatArray


@kernel
def _is_near_ego(ego_pose: FloatArray, cos: float, sin: float, position: FloatArray) -> bool:
    along_m, across_m = rotate_to_frame(position[0] - ego_pose[0], position[1] - ego_pose[1], cos, sin)
    return abs(along_m) <= _NEAR_LONGITUDINAL_RANGE_M and abs(across_m) <= _NEAR_LATERAL_RANGE_M


@kernel
def _write_agent_masks(
    poses: FloatArray, predicted: FloatArray, true_poses: FloatArray, is_near: BoolArray, is_unaffected: BoolArray
) -> None:
    for scene_index in range(true_poses.shape[0]):
        for plan_index in range(true_poses.shape[1]):
            for step in range(true_poses.shape[3]):
                ego_pose = poses[scene_index, plan_index, step]
                cos, sin = math.cos(ego_pose[2]), math.sin(ego_pose[2])
                for slot in range(true_poses.shape[2]):
                    pose, baseline_pose = (
                        true_poses[scene_index, plan_index, slot, step],
                        true_poses[scene_index, 0, slot, step],
                    )
                    if abs(pose[0] - baseline_pose[0]) + abs(pose[1] - baseline_pose[1]) > _MAX_UNAFFECTED_EFFECT_M:
                        is_unaffected[scene_index, slot] = False
                    if not is_near[scene_index, slot]:
                        is_near[scene_index, slot] = _is_near_ego(ego_pose, cos, sin, pose) or _is_near_ego(
                            ego_pose, cos, sin, predicted[scene_index, plan_index, slot, step]
                        )


def get_unaffected_pedestrian_mask(history: History, masks: AgentMasks) -> BoolArray:
    """Return the mask [B, N] of the pedestrians in `history` that `masks` marks as evaluated and unaffected."""
    return np.asarray(history.agent_types == AgentType.PEDESTRIAN) & masks.is_evaluated & masks.is_unaffected


def get_known_effect_mask(
    history: History, truth: GroundTruthRollout, has_true_reactions: bool = False, is_simulated: bool = False
) -> BoolArray:
    """Return the mask [B, N] of the agents in `history` whose effect in the rollout `truth` is the real one.

    Without `has_true_reactions`, those are the agents that would not react in reality: those that are parked, or are
    ahead and travel in the ego's direction. Pedestrians are included only if `is_simulated`: a log does not show
    how they would react, and no driver model describes them.
    """
    is_known = history.valid[:, :, -1].copy()
    if not has_true_reactions:
        x, _, heading = np.moveaxis(history.agents[:, :, -1], -1, 0)
        is_ahead = (x > history.ego_size[:, :1]) & (np.abs(heading) <= MAX_ALIGNED_HEADING_RAD)
        is_known &= is_ahead | truth.is_parked | (history.agent_types == AgentType.STATIC_OBJECT)
    if not is_simulated:
        is_known &= history.agent_types != AgentType.PEDESTRIAN
    return is_known


def compute_agent_masks(query: PlanQuery, has_true_reactions: bool, is_simulated: bool = False) -> AgentMasks:
    """Classify the agents of `query` over all of its plans. `get_known_effect_mask` has the other parameters."""
    is_truth_known = get_known_effect_mask(query.history, query.truth, has_true_reactions, is_simulated)
    is_near, is_unaffected = np.zeros_like(is_truth_known), np.ones_like(is_truth_known)
    _write_agent_masks(query.poses, query.predicted, query.truth.poses, is_near, is_unaffected)
    return AgentMasks(is_near & is_truth_known, is_unaffected)


@kernel
def _compute_false_motion(
    effects: tuple[float, float, float, float], heading_rad: float, shifts_m: tuple[float, float], is_unaffected: bool
) -> tuple[float, float]:
    """Return one agent's false motion at one step, divided by its tolerance and by its severe tolerance.

    Args:
        effects: the x and y of the model's effect, then those of the true effect, in m.
        heading_rad: the agent's heading.
        shifts_m: the ego's total and lateral shift.
        is_unaffected: whether the agent has no true reaction. Otherwise only the component across `heading_rad` is
            evaluated, and the reaction check covers the other.
    """
    cos, sin = math.cos(heading_rad), math.sin(heading_rad)
    model_along, model_across = rotate_to_frame(effects[0], effects[1], cos, sin)
    true_across = rotate_to_frame(effects[2], effects[3], cos, sin)[1]
    along_m = abs(model_along) if is_unaffected else 0.0
    across_m = min(abs(model_across), abs(model_across - true_across))
    along_tolerance_m = BASE_TOLERANCE_M + SHIFT_TOLERANCE * shifts_m[0]
    across_tolerance_m = BASE_TOLERANCE_M + SHIFT_TOLERANCE * shifts_m[1]
    across_tolerance_m += (CROSS_SHIFT_TOLERANCE if is_unaffected else SHIFT_TOLERANCE) * shifts_m[0]
    return (
        max(along_m / along_tolerance_m, across_m / across_tolerance_m),
        max(along_m / (along_tolerance_m + SEVERE_MARGIN_M), across_m / (across_tolerance_m + SEVERE_MARGIN_M)),
    )


@kernel
def _write_effect_errors(
    plan_arrays: tuple[FloatArray, FloatArray, IntArray],
    futures: tuple[FloatArray, FloatArray, BoolArray],
    masks: tuple[BoolArray, BoolArray, BoolArray],
    outputs: tuple[FloatArray, FloatArray, FloatArray, IntArray, IntArray, FloatArray, FloatArray],
) -> None:
    (progress, offset, baseline_indices), (predicted, true_poses, valid) = plan_arrays, futures
    is_evaluated, is_unaffected, is_unaffected_pedestrian = masks
    false_motion, pedestrian_motion, severe_false_motion = outputs[:3]
    worst_slot, worst_step, reaction_sums, perturbed_positions = outputs[3:]
    for scene_index in range(true_poses.shape[0]):
        for plan, baseline in enumerate(baseline_indices):
            for step in range(true_poses.shape[3]):
                lateral_shift_m = abs(offset[scene_index, plan, step] - offset[scene_index, baseline, step])
                shift_m = math.hypot(
                    progress[scene_index, plan, step] - progress[scene_index, baseline, step], lateral_shift_m
                )
                for slot in range(true_poses.shape[2]):
                    if not (is_evaluated[scene_index, slot] and valid[scene_index, slot, step]):
                        continue
                    pose, baseline_pose = (
                        true_poses[scene_index, plan, slot, step],
                        true_poses[scene_index, baseline, slot, step],
                    )
                    true_x, true_y = pose[0] - baseline_pose[0], pose[1] - baseline_pose[1]
                    model_x = (
                        predicted[scene_index, plan, slot, step, 0] - predicted[scene_index, baseline, slot, step, 0]
                    )
                    model_y = (
                        predicted[scene_index, plan, slot, step, 1] - predicted[scene_index, baseline, slot, step, 1]
                    )
                    if true_x**2 + true_y**2 > MIN_REACTION_M**2:
                        reaction_sums[scene_index, plan, 0] += model_x * true_x + model_y * true_y
                        reaction_sums[scene_index, plan, 1] += true_x**2 + true_y**2
                    if model_x == 0.0 and model_y == 0.0:
                        continue
                    if is_unaffected_pedestrian[scene_index, slot]:
                        motion_m = math.hypot(model_x, model_y)
                        ratio = motion_m / PEDESTRIAN_TOLERANCE_M
                        severe_ratio = motion_m / (PEDESTRIAN_TOLERANCE_M + SEVERE_MARGIN_M)
                        pedestrian_motion[scene_index, plan] = max(pedestrian_motion[scene_index, plan], ratio)
                    else:
                        ratio, severe_ratio = _compute_false_motion(
                            (model_x, model_y, true_x, true_y),
                            pose[2],
                            (shift_m, lateral_shift_m),
                            is_unaffected[scene_index, slot],
                        )
                        false_motion[scene_index, plan] = max(false_motion[scene_index, plan], ratio)
                    if severe_ratio > severe_false_motion[scene_index, plan]:
                        severe_false_motion[scene_index, plan] = severe_ratio
                        worst_slot[scene_index, plan], worst_step[scene_index, plan] = slot, step
                    # A reaction that the model lacks is not significant here: it is an under-reaction, not a leak.
                    squared_error = min(model_x**2 + model_y**2, (model_x - true_x) ** 2 + (model_y - true_y) ** 2)
                    if ratio > 1.0 or squared_error > (BASE_TOLERANCE_M + SIGNIFICANT_SHIFT_FRACTION * shift_m) ** 2:
                        perturbed_positions[scene_index, plan, slot, step, 0] += model_x - true_x
                        perturbed_positions[scene_index, plan, slot, step, 1] += model_y - true_y


def compute_effect_errors(query: PlanQuery, masks: AgentMasks) -> EffectErrors:
    """Compare the model's effects in `query` with the true ones, for the agents that `masks` selects."""
    shape = query.poses.shape[:2]
    outputs = (
        np.zeros(shape),
        np.zeros(shape),
        np.zeros(shape),
        np.zeros(shape, np.int64),
        np.zeros(shape, np.int64),
        np.zeros((*shape, 2)),
        query.truth.positions.copy(),
    )
    _write_effect_errors(
        (query.plans.progress, query.plans.offset, query.baseline_indices),
        (query.predicted, query.truth.poses, query.truth.valid),
        (masks.is_evaluated, masks.is_unaffected, get_unaffected_pedestrian_mask(query.history, masks)),
        outputs,
    )
    return EffectErrors(*outputs)
