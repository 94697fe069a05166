"""The training data and the training of a reference transformer, with the paper's hyperparameters."""

import math
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from leaksim.models.reference.architectures import Architecture
from leaksim.models.reference.dataset import build_training_plans, create_empty_split_error, iterate_train_chunks
from leaksim.models.reference.tokens import (
    SceneTokens,
    compute_output_scales,
    compute_token_features,
    extrapolate_tokens,
    roll_out_tokens,
    select_tokens,
)
from leaksim.models.reference.torch_settings import use_training_settings
from leaksim.models.reference.transformer import SceneTransformer, TransformerModel
from leaksim.models.reference.weights_file import ModelMetadata
from leaksim.progress import create_progress_bar
from leaksim.scenes import Source
from leaksim.scenes.batch import concatenate_padded
from leaksim.units import BoolArray, FloatArray, IntArray

MAX_SCENE_WINDOWS = 100_000
"""The approximate maximum number of windows. A larger set is subsampled at random."""
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY, MAX_GRADIENT_NORM = 256, 3e-4, 1e-4, 1.0
_DROPOUT_THRESHOLD = 26
"""A unit is dropped if a random byte is below this, which gives a rate of 0.1 and is faster than torch's sampling."""
_VALIDATION_INTERVAL_STEPS, _MAX_VALIDATION_WINDOWS = 500, 1500


class SceneWindows(NamedTuple):
    """W frames of logged driving, with L tokens each. The first three fields are those of `SceneTokens`."""

    poses: FloatArray
    valid: BoolArray
    sizes: FloatArray
    plans: FloatArray
    """[W, T, 3] the plan that the network is shown."""
    targets: FloatArray
    """[W, L, T, 2] the logged positions."""
    has_target: BoolArray
    """[W, L, T] false for the ego, after a track has ended, and for interpolated tracks."""
    is_held_out: BoolArray
    """[W]."""

    @property
    def tokens(self) -> SceneTokens:
        """The network's input."""
        return SceneTokens(self.poses, self.valid, self.sizes)

    def take(self, rows: IntArray) -> SceneWindows:
        """Return the windows `rows`."""
        return SceneWindows._make(array[rows] for array in self)

    def mirror(self) -> SceneWindows:
        """Return the windows reflected across the ego's longitudinal axis."""
        signs = np.array([1, -1, -1], np.float32)
        return self._replace(poses=self.poses * signs, plans=self.plans * signs, targets=self.targets * signs[:2])


def _concatenate_windows(parts: list[SceneWindows]) -> SceneWindows:
    return SceneWindows._make(concatenate_padded(arrays) for arrays in zip(*parts, strict=True))


def collect_scene_windows(source: Source, horizon: int, episodes: int | None, counterfactual: bool) -> SceneWindows:
    """Collect scene windows, with `source`, `horizon`, `episodes` and `counterfactual` as for `collect_windows`."""
    rng, chunks = np.random.default_rng(0), []
    for simulator, is_held_out, scene_fraction in iterate_train_chunks(source, horizon, episodes):
        frames, frame_episode_indices = [], []
        for history, logged in simulator.iterate_logged_frames(source.training_window_interval_s):
            (tokens, slots), episode_indices = select_tokens(history), simulator.get_active_episode_indices()
            agents = np.arange(len(history))[:, None], np.pad(slots, ((0, 0), (1, 0)))
            has_target = logged.valid[agents] & (tokens.valid[:, :, -1] & ~logged.is_interpolated[agents])[..., None]
            has_target[:, 0] = False
            plans = build_training_plans(logged, rng, counterfactual).poses(history)[:, 0]
            arrays = *tokens, plans, logged.positions[:, 0][agents], has_target, is_held_out[episode_indices]
            frames.append(SceneWindows._make(array if array.dtype == bool else np.float32(array) for array in arrays))
            frame_episode_indices.append(episode_indices)
        windows = _concatenate_windows(frames)
        is_crash_free = simulator.state.episodes["crash"][np.concatenate(frame_episode_indices)] == 0
        rows = np.flatnonzero(is_crash_free & windows.has_target.any(axis=(1, 2)))
        chunks.append(windows.take(rng.permutation(rows)[: math.ceil(MAX_SCENE_WINDOWS * scene_fraction)]))
    if not any((~windows.is_held_out).any() for windows in chunks):
        raise create_empty_split_error(source)
    return _concatenate_windows(chunks)


def _compute_loss(
    module: SceneTransformer, architecture: Architecture, windows: SceneWindows, rng: np.random.Generator
) -> torch.Tensor:
    """Compute the Huber loss of the distance for one pass of `module` from the true states of `windows`, with dropout.

    An autoregressive `architecture` is trained on the first step alone. Training through its own rollout would let it
    infer the hidden steps of the plan.
    """
    device, step_count, exists = module.embedding.weight.device, architecture.steps_per_pass, windows.valid[:, :, -1]

    def to_tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array if array.dtype == bool else array.astype(np.float32)).to(device)

    def drop(values: torch.Tensor) -> torch.Tensor:
        is_kept = np.frombuffer(rng.bytes(values.numel()), np.uint8) >= _DROPOUT_THRESHOLD
        factors = is_kept * np.float32(256 / (256 - _DROPOUT_THRESHOLD))
        return values * torch.from_numpy(factors).to(device).view(values.shape)

    plans = windows.plans
    if not architecture.is_one_shot and architecture.lookahead > 1:  # late in a rollout, fewer plan steps remain
        remaining_counts = rng.integers(1, architecture.horizon + 1, (len(plans), 1, 1))
        plans = np.where(np.arange(plans.shape[1])[:, None] < remaining_counts, plans, np.nan)
    features = compute_token_features(windows.tokens, plans, architecture)
    outputs = module(to_tensor(features), to_tensor(exists[:, : exists.sum(axis=1).max()]), drop)
    residuals = (windows.targets[:, :, :step_count] - extrapolate_tokens(windows.tokens, step_count))[exists]
    errors = outputs * to_tensor(compute_output_scales(step_count)) - to_tensor(residuals)
    distances = errors[to_tensor(windows.has_target[exists][:, :step_count])].norm(dim=-1)
    return torch.nn.functional.huber_loss(distances, torch.zeros_like(distances))


def _compute_ade(module: SceneTransformer, architecture: Architecture, windows: SceneWindows) -> float:
    """Compute the mean distance in m between the rollout of `module` and the targets of `windows`."""
    positions = roll_out_tokens(module.encode_tokens, architecture, windows.tokens, windows.plans[:, None])[:, 0]
    return float(np.linalg.norm(positions - windows.targets, axis=-1)[windows.has_target].mean())


@use_training_settings()
def train_transformer(
    metadata: ModelMetadata,
    windows: SceneWindows,
    step_count: int,
    pretrained: TransformerModel | None = None,
    show_progress: bool = True,
    device: str = "cpu",
) -> TransformerModel:
    """Train a transformer with AdamW and a one-cycle schedule, mirroring every second batch.

    Args:
        metadata: the network's architecture and seed.
        windows: the training data.
        step_count: the number of optimiser steps.
        pretrained: a network to fine-tune, at a tenth of the learning rate, keeping the last checkpoint. With None,
            training starts from scratch and keeps the checkpoint with the lowest held-out ADE.
        show_progress: whether to show a progress bar.
        device: the torch device.
    """
    architecture, rng = metadata.architecture, np.random.default_rng(metadata.seed)
    module = pretrained.create_module() if pretrained else SceneTransformer(architecture, metadata.seed).to(device)
    learning_rate = LEARNING_RATE / (10 if pretrained else 1)
    train_rows, held_out_rows = np.flatnonzero(~windows.is_held_out), np.flatnonzero(windows.is_held_out)
    held_out = windows.take(held_out_rows[:: math.ceil(len(held_out_rows) / _MAX_VALIDATION_WINDOWS) or 1])
    optimizer = torch.optim.AdamW(module.parameters(), learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=max(step_count, 10))
    best_ade_m, best_weights = math.inf, []
    label = f"training the transformer {architecture.name}, seed {metadata.seed}"
    for step in create_progress_bar(range(1, step_count + 1), label, show_progress, unit="step"):
        batch = windows.take(rng.choice(train_rows, BATCH_SIZE))
        optimizer.zero_grad()
        _compute_loss(module, architecture, batch.mirror() if step % 2 else batch, rng).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        scheduler.step()
        if step == step_count or (step % _VALIDATION_INTERVAL_STEPS == 0 and not pretrained):
            ade_m = _compute_ade(module, architecture, held_out) if len(held_out_rows) else math.inf
            if ade_m <= best_ade_m:
                best_ade_m = ade_m
                best_weights = [parameter.detach().cpu().numpy().copy() for parameter in module.parameters()]
    metadata = msgspec.structs.replace(metadata, held_out_loss=best_ade_m if best_ade_m < math.inf else None)
    return TransformerModel(metadata, best_weights, device)
