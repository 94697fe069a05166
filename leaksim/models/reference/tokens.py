"""The transformer's inputs: a token for the ego and for each of the nearest agents, and the rollout over them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leaksim.geometry import infer_headings, transform_from_frame, transform_to_frame
from leaksim.models.reference.architectures import Architecture
from leaksim.models.reference.tracks import PAST_STEPS, get_input_range_mask
from leaksim.sim import History
from leaksim.units import BoolArray, FloatArray, IntArray

MAX_AGENT_TOKENS = 24
_STATE_FEATURE_COUNT = 16
_POSITION_SCALE_M, _DISPLACEMENT_SCALE_M, _OUTPUT_SCALE_M = 10.0, 5.0, 0.5

type Encoder = Callable[[FloatArray, BoolArray], FloatArray]
"""Maps the features [M, F] of the tokens in the mask [R, L] to their outputs [M, S, 2]."""


class SceneTokens(NamedTuple):
    """L tokens in each of R rows. Token 0 is the ego, and the tokens that exist come first."""

    poses: FloatArray
    """[R, L, 4, 3] the last four states."""
    valid: BoolArray
    """[R, L, 4]."""
    sizes: FloatArray
    """[R, L, 2] in m."""

    def take(self, rows: IntArray | slice) -> SceneTokens:
        """Return the `rows`."""
        return SceneTokens._make(array[rows] for array in self)


def count_token_features(architecture: Architecture) -> int:
    """Return the size of a token of `architecture`: its state, and x, y and a mask for each step of a plan."""
    return _STATE_FEATURE_COUNT + 3 * architecture.horizon


def select_tokens(history: History) -> tuple[SceneTokens, IntArray]:
    """Return the tokens of `history`, and the slot [B, L - 1] of each token after the ego's."""
    is_in_range = get_input_range_mask(history)
    distances_m = np.where(is_in_range, np.hypot(*np.moveaxis(history.agents[:, :, -1, :2], -1, 0)), np.inf)
    agent_count = min(int(is_in_range.sum(axis=1).max(initial=0)), MAX_AGENT_TOKENS)
    slots = np.argsort(distances_m, axis=1, kind="stable")[:, :agent_count]
    agents = np.arange(len(history))[:, None], slots
    step_count = min(history.ego.shape[1], PAST_STEPS)
    valid = np.zeros((len(history), 1 + agent_count, PAST_STEPS), bool)
    poses = np.zeros((*valid.shape, 3))
    valid[:, 0, -step_count:], poses[:, 0, -step_count:] = True, history.ego[:, -step_count:]
    valid[:, 1:, -step_count:] = history.valid[agents][..., -step_count:] & is_in_range[agents][..., None]
    poses[:, 1:, -step_count:] = history.agents[agents][:, :, -step_count:]
    sizes = np.concatenate([history.ego_size[:, None], history.size[agents]], axis=1)
    return SceneTokens(np.where(valid[..., None], poses, 0.0), valid, sizes), slots


def compute_token_features(tokens: SceneTokens, plans: FloatArray, architecture: Architecture) -> FloatArray:
    """Compute the features [M, F] of the M `tokens` that exist, which must be in the ego's current frame.

    The ego's token holds the first `architecture.lookahead` steps of `plans` [R, T, 2 or 3]; a NaN step is masked.
    """
    exists = tokens.valid[:, :, -1]
    poses, has_past = tokens.poses[exists], tokens.valid[exists][:, :-1]
    features = np.zeros((len(poses), count_token_features(architecture)), np.float32)
    features[:, 0:2] = poses[:, -1, :2] / _POSITION_SCALE_M
    features[:, 2], features[:, 3] = np.cos(poses[:, -1, 2]), np.sin(poses[:, -1, 2])
    past_displacements = (poses[:, :-1, :2] - poses[:, -1:, :2]) * has_past[..., None]
    features[:, 4:10] = past_displacements.reshape(len(poses), -1) / _DISPLACEMENT_SCALE_M
    features[:, 10:13], features[:, 13:15] = has_past, tokens.sizes[exists] / _DISPLACEMENT_SCALE_M
    token_counts, visible_plans = exists.sum(axis=1), plans[:, : architecture.lookahead, :2] / _DISPLACEMENT_SCALE_M
    plan_features = np.nan_to_num(np.dstack([visible_plans, np.isfinite(visible_plans[..., 0])]))
    ego_features = np.column_stack([np.ones(len(plans)), plan_features.reshape(len(plans), 3 * visible_plans.shape[1])])
    features[token_counts.cumsum() - token_counts, 15 : 15 + ego_features.shape[1]] = ego_features
    return features


def compute_output_scales(step_count: int) -> FloatArray:
    """Return the factors [S, 1] from a network's `step_count` outputs to residuals in m."""
    return _OUTPUT_SCALE_M * np.sqrt(np.arange(1, step_count + 1))[:, None]


def extrapolate_tokens(tokens: SceneTokens, step_count: int) -> FloatArray:
    """Return the positions [R, L, S, 2] of `tokens` over `step_count` steps at constant velocity."""
    positions = tokens.poses[:, :, -1:, :2]
    displacements = (positions - tokens.poses[:, :, -2:-1, :2]) * tokens.valid[:, :, -2:-1, None]
    return positions + displacements * np.arange(1, step_count + 1)[:, None]


def _predict_pass(encode: Encoder, architecture: Architecture, tokens: SceneTokens, plans: FloatArray) -> FloatArray:
    """Return the positions [R, L, S, 2] from one forward pass on `tokens` and `plans` [R, T, 3]."""
    exists, positions = tokens.valid[:, :, -1], extrapolate_tokens(tokens, architecture.steps_per_pass)
    outputs = encode(compute_token_features(tokens, plans, architecture), exists)
    positions[exists] += outputs * compute_output_scales(architecture.steps_per_pass)
    return positions


def predict_shared_pass(encode: Encoder, architecture: Architecture, tokens: SceneTokens) -> FloatArray | None:
    """Return the first pass [B, L, S, 2] of `encode` on `tokens`, or None if `architecture` gives each plan its own."""
    no_plans = np.empty((len(tokens.poses), 0, 3))
    return None if architecture.lookahead else _predict_pass(encode, architecture, tokens, no_plans)


def roll_out_tokens(
    encode: Encoder,
    architecture: Architecture,
    tokens: SceneTokens,
    plans: FloatArray,
    shared_pass: FloatArray | None = None,
) -> FloatArray:
    """Predict the positions [B, P, L, T, 2] of `tokens` under `plans` [B, P, T, 3], with `encode` and `architecture`.

    `shared_pass` is the result of `predict_shared_pass`, if that is known.
    """
    scene_count, plan_count, horizon, _ = plans.shape
    rows, row_plans = np.repeat(np.arange(scene_count), plan_count), plans.reshape(-1, horizon, 3)
    poses, valid, sizes = tokens = tokens.take(rows)
    steps = [_predict_pass(encode, architecture, tokens, row_plans) if shared_pass is None else shared_pass[rows]]
    for step in range(0 if architecture.is_one_shot else horizon - 1):
        new_poses = infer_headings(poses[:, :, -1], steps[-1])
        new_poses[:, 0, 0] = origin = row_plans[:, step]
        poses = np.concatenate([poses[:, :, 1:], new_poses], axis=2)
        valid = np.concatenate([valid[:, :, 1:], valid[:, :, -1:]], axis=2)
        local_tokens = SceneTokens(transform_to_frame(poses, origin), valid, sizes)
        local_plans = transform_to_frame(row_plans[:, step + 1 :], origin)
        steps.append(transform_from_frame(_predict_pass(encode, architecture, local_tokens, local_plans), origin))
    return np.concatenate(steps, axis=2).reshape(scene_count, plan_count, -1, horizon, 2)
