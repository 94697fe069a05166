"""Training data for the reference networks: windows of logged driving, and their inputs and targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np

from leaksim.errors import InputError
from leaksim.models.reference.architectures import Architecture
from leaksim.models.reference.features import (
    compute_features,
    compute_residual_scales,
    encode_residuals,
    extrapolate_ego_progress,
    get_feature_count,
)
from leaksim.models.reference.tracks import (
    PAST_STEPS,
    AgentBatch,
    build_agent_batch,
    build_lead_batch,
    get_input_range_mask,
)
from leaksim.plans import Plans, add_acceleration
from leaksim.scenes import Source
from leaksim.scenes.sources import limit_batch_size
from leaksim.sim import GroundTruthRollout, History, Simulator
from leaksim.sim.agent_roles import get_lane_mask
from leaksim.units import BoolArray, FloatArray, IntArray

MAX_TRAINING_WINDOWS = 400_000
"""The approximate maximum number of agent windows. A larger set is subsampled at random."""
COUNTERFACTUAL_ACCELERATION_RANGE_MPS2 = (-3.0, 3.0)
"""The range in m/s² of the acceleration that is added to a logged plan to make it counterfactual."""
_TRAINING_SCENES_PER_CHUNK = 100


@dataclass(frozen=True)
class TrainingWindows:
    """V agent windows with their ground-truth futures.

    Attributes:
        agent_batch: the agents, each with its own copy of the ego's track.
        future_step_counts: [V] the number of future steps for which the agent exists.
        is_held_out: [V] whether its scene is in the 10% that are held out of training for checkpoint selection.
    """

    agent_batch: AgentBatch
    future_step_counts: IntArray
    is_held_out: BoolArray

    def build_examples(self, architecture: Architecture) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return the inputs [E, F], targets [E, 2 * S] and held-out mask [E] for a network with `architecture`.

        An autoregressive network is trained with teacher forcing, on one random step of each window. Training through
        its own rollout would let it infer the hidden steps of the plan.
        """
        is_usable = self.future_step_counts >= architecture.steps_per_pass
        example_count = int(is_usable.sum())
        ego_tracks, scene_indices, tracks, observed_counts = self.agent_batch
        agent_batch = AgentBatch(ego_tracks, scene_indices[is_usable], tracks[is_usable], observed_counts[is_usable])
        step_limits = 1 if architecture.is_one_shot else self.future_step_counts[is_usable]
        steps = np.random.default_rng(0).integers(step_limits, size=example_count)
        inputs = np.empty((example_count, get_feature_count(architecture.lookahead)), dtype=np.float32)
        targets = np.empty((example_count, 2 * architecture.steps_per_pass), dtype=np.float32)
        compute_features(agent_batch, steps, architecture.lookahead, inputs)
        encode_residuals(agent_batch, steps, compute_residual_scales(architecture.steps_per_pass), targets)
        return inputs, targets, self.is_held_out[is_usable]


class _FrameWindows(NamedTuple):
    """The V windows of one frame, their future step counts [V], and the index [V] of each one's scene in its chunk."""

    agent_batch: AgentBatch
    step_counts: IntArray
    episode_indices: IntArray


def _extract_agent_windows(
    history: History, logged: GroundTruthRollout, rng: np.random.Generator, counterfactual: bool
) -> tuple[AgentBatch, IntArray]:
    """Return the agents of `history` in the input range, with their `logged` futures, and their future step counts.

    `rng` and `counterfactual` are as for `build_training_plans`.
    """
    plans = build_training_plans(logged, rng, counterfactual)
    scene_indices, slots = np.nonzero(get_input_range_mask(history) & ~logged.is_interpolated)
    agent_batch = build_agent_batch(history, plans.poses(history), scene_indices, slots)
    agent_batch.tracks[:, 0, PAST_STEPS:] = logged.positions[scene_indices, 0, slots]
    return agent_batch, logged.valid[scene_indices, slots].sum(-1)


def _extract_continuation_windows(history: History, logged: GroundTruthRollout) -> tuple[AgentBatch, IntArray]:
    """Return the leads of `history`, and their future step counts in `logged`, which are zero for unusable scenes.

    Each future is synthetic: its deviation from constant velocity is the ego's, which makes that the target.
    """
    horizon = logged.valid.shape[-1]
    agent_batch = build_lead_batch(history, horizon)
    current_position, previous_position = (
        agent_batch.tracks[:, :, PAST_STEPS - 1, None],
        agent_batch.tracks[:, :, PAST_STEPS - 2, None],
    )
    agent_batch.tracks[:, :, PAST_STEPS:] = (
        current_position + (current_position - previous_position) * np.arange(1, horizon + 1)[:, None]
    )
    agent_batch.tracks[:, 0, PAST_STEPS:, 0] += logged.plans.progress[:, 0] - extrapolate_ego_progress(history, horizon)
    is_in_lane = get_input_range_mask(history) & get_lane_mask(history)
    is_usable = ~logged.is_ego_interpolated & ~(logged.is_interpolated & is_in_lane).any(1)
    return agent_batch, np.where(is_usable, horizon, 0)


def iterate_train_chunks(
    source: Source, horizon: int, episodes: int | None
) -> Iterator[tuple[Simulator, BoolArray, float]]:
    """Yield the first `episodes` train scenes of `source` that allow `horizon` future steps, in chunks.

    Each item is a simulator, the mask of its scenes that are held out, and the chunk's fraction of all scenes.
    """
    scene_names = source.names("train", episodes)
    held_out_names = set(scene_names[9::10] or scene_names[1:][-1:])  # every tenth, or else the last of two or more
    chunk_size = limit_batch_size(source, scene_names, _TRAINING_SCENES_PER_CHUNK)
    takeover_s = source.config.takeover_time_s
    for chunk_names in batched(scene_names, chunk_size, strict=False):
        scenes = source.build(list(chunk_names))
        scenes = scenes.take(np.flatnonzero(Simulator.is_long_enough(scenes, takeover_s, PAST_STEPS, horizon)))
        if len(scenes):
            is_held_out = np.array([name in held_out_names for name in scenes.names])
            yield Simulator(scenes, takeover_s, PAST_STEPS, horizon), is_held_out, min(chunk_size / len(scene_names), 1)


def build_training_plans(logged: GroundTruthRollout, rng: np.random.Generator, counterfactual: bool) -> Plans:
    """Return the plans of `logged`. If `counterfactual`, each is perturbed with probability 0.5, using `rng`."""
    if not counterfactual:
        return logged.plans
    accelerations = rng.uniform(*COUNTERFACTUAL_ACCELERATION_RANGE_MPS2, (len(logged.valid), 1))
    return add_acceleration(logged.plans, accelerations * rng.integers(2, size=(len(logged.valid), 1)))


def create_empty_split_error(source: Source) -> InputError:
    """Return the error for a `source` whose train scenes give no window."""
    return InputError(f"the train scenes of {source.name} contain no agent to train on; pass your own --model")


def collect_windows(
    source: Source,
    horizon: int,
    episodes: int | None = None,
    for_continuation: bool = False,
    counterfactual: bool = False,
) -> TrainingWindows:
    """Collect training windows, excluding those from a scene with a crash and those with interpolated states.

    Args:
        source: the scenario or log whose train split is used.
        horizon: the number of future steps in a window.
        episodes: the number of train scenes, or None for the source's default.
        for_continuation: whether the target is the ego's own progress instead of the agents' positions.
        counterfactual: whether half of the windows get a perturbed plan, with the logged future still as the target.
    """
    rng = np.random.default_rng(0)
    window_arrays = []
    for simulator, is_held_out, scene_fraction in iterate_train_chunks(source, horizon, episodes):
        frames, window_budget = [], MAX_TRAINING_WINDOWS * scene_fraction
        # Only the windows are kept: each history has a copy of the route, and of every agent.
        for history, logged in simulator.iterate_logged_frames(source.training_window_interval_s):
            agent_batch, step_counts = (
                _extract_continuation_windows(history, logged)
                if for_continuation
                else _extract_agent_windows(history, logged, rng, counterfactual)
            )
            episode_indices = simulator.get_active_episode_indices()[agent_batch.scene_indices]
            frames.append(_FrameWindows(agent_batch, step_counts, episode_indices))
        is_crash_free = simulator.state.episodes["crash"] == 0
        # The shipped weights depend on which windows draw a sample: for the continuation, those of crashes do too.
        is_sampled = is_crash_free | for_continuation
        keep_probability = window_budget / max(sum(is_sampled[frame.episode_indices].sum() for frame in frames), 1)
        for agent_batch, step_counts, episode_indices in frames:
            is_kept = is_sampled[episode_indices]
            is_kept[is_kept] = rng.random(is_kept.sum()) < keep_probability
            is_kept &= (step_counts > 0) & is_crash_free[episode_indices]
            window_arrays.append(
                (
                    agent_batch.ego_tracks[agent_batch.scene_indices[is_kept]],
                    agent_batch.tracks[is_kept],
                    agent_batch.observed_counts[is_kept],
                    step_counts[is_kept],
                    is_held_out[episode_indices[is_kept]],
                )
            )
    if not any(len(ego_tracks) for ego_tracks, *_ in window_arrays):
        raise create_empty_split_error(source)
    ego_tracks, tracks, observed_counts, step_counts, is_held_out = map(
        np.concatenate, zip(*window_arrays, strict=True)
    )
    agent_batch = AgentBatch(ego_tracks, np.arange(len(ego_tracks)), tracks, observed_counts)
    return TrainingWindows(agent_batch, step_counts, is_held_out)
