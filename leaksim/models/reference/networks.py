"""NumPy inference for the reference MLPs, each shared by all agents."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from leaksim.errors import InputError
from leaksim.jit import kernel
from leaksim.models.baselines import ConstantVelocity
from leaksim.models.reference.architectures import Architecture
from leaksim.models.reference.features import (
    compute_features,
    compute_residual_scales,
    decode_residuals,
    extrapolate_ego_progress,
    get_feature_count,
)
from leaksim.models.reference.tracks import (
    PAST_STEPS,
    AgentBatch,
    build_agent_batch,
    build_ego_tracks,
    build_lead_batch,
    get_input_range_mask,
)
from leaksim.models.reference.weights_file import ModelMetadata, write_weights
from leaksim.plans import Plans
from leaksim.sim import History
from leaksim.units import FloatArray, IntArray

MLP_HIDDEN_SIZE = 64
_ROWS_PER_MATMUL = 48
"""Below the size at which BLAS starts threads, so the result is independent of the core count."""
_ROWS_PER_FORWARD_PASS = 40 * _ROWS_PER_MATMUL
"""A batch size for which the activations fit in the CPU cache."""


def get_layer_sizes(architecture: Architecture) -> list[int]:
    """Return the sizes of the input, the hidden layers and the output of the MLP for `architecture`."""
    return [
        get_feature_count(architecture.lookahead),
        MLP_HIDDEN_SIZE,
        MLP_HIDDEN_SIZE,
        2 * architecture.steps_per_pass,
    ]


def apply_mlp[Array](
    weights: Sequence[Array], inputs: Array, apply_layer: Callable[[Array, Array, Array, bool], Array]
) -> Array:
    """Run the MLP's forward pass, on NumPy arrays or on torch tensors. All layers but the last have a ReLU.

    Args:
        weights: alternately a matrix [in, out] and a bias [out].
        inputs: [R, F] features.
        apply_layer: maps `(inputs, matrix, bias, has_relu)` to the outputs of one layer.
    """
    activations = inputs
    for index in range(0, len(weights), 2):
        activations = apply_layer(activations, weights[index], weights[index + 1], index + 2 < len(weights))
    return activations


@kernel
def _apply_bias_and_relu(activations: FloatArray, bias: FloatArray, has_relu: bool) -> None:
    for row in range(activations.shape[0]):
        for column in range(activations.shape[1]):
            preactivation = activations[row, column] + bias[column]
            activations[row, column] = np.float32(0.0) if has_relu and preactivation < 0.0 else preactivation


def _apply_numpy_layer(inputs: FloatArray, matrix: FloatArray, bias: FloatArray, has_relu: bool) -> FloatArray:
    """Apply one layer without torch, which takes longer to import than a leak test takes to run."""
    activations = (inputs.reshape(-1, _ROWS_PER_MATMUL, len(matrix)) @ matrix).reshape(len(inputs), -1)
    _apply_bias_and_relu(activations, bias, has_relu)
    return activations


class ReferenceNetwork:
    """A trained MLP: its `metadata`, and its `weights` in the order of `apply_mlp`."""

    is_builtin = True

    def __init__(self, metadata: ModelMetadata, weights: list[FloatArray]) -> None:
        self.metadata = metadata
        self.architecture = metadata.architecture
        self.weights: list[FloatArray] = [np.array(weight, np.float32, order="C") for weight in weights]
        self.name = self.architecture.name
        self._residual_scales = compute_residual_scales(self.architecture.steps_per_pass)

    def _predict_residuals(self, agent_batch: AgentBatch, steps: IntArray) -> FloatArray:
        """Return the MLP's outputs [V * P, 2 * S] for `agent_batch`, each agent at its entry of `steps` [V]."""
        row_count = len(agent_batch.scene_indices) * agent_batch.tracks.shape[1]
        padding_count = -row_count % _ROWS_PER_MATMUL
        inputs = np.empty((row_count + padding_count, self.weights[0].shape[0]), np.float32)
        inputs[row_count:] = 0.0
        compute_features(agent_batch, steps, self.architecture.lookahead, inputs)
        residuals = np.empty((len(inputs), 2 * len(self._residual_scales)), dtype=np.float32)
        for start_index in range(0, len(inputs), _ROWS_PER_FORWARD_PASS):
            batch_slice = slice(start_index, start_index + _ROWS_PER_FORWARD_PASS)
            residuals[batch_slice] = apply_mlp(self.weights, inputs[batch_slice], _apply_numpy_layer)
        return residuals[:row_count]

    def save(self, path: Path) -> None:
        """Write the weights, metadata and checksum atomically to the safetensors file `path`."""
        write_weights(path, self.metadata, self.weights)


class ReferenceModel(ReferenceNetwork):
    """The world models `causal`, `next-step`, `lookahead-N`, `whole-plan` and `plan-blind`.

    Static objects, and agents outside the input range or outside `history.wanted` keep a constant velocity.
    """

    def predict(self, history: History, plans: FloatArray) -> FloatArray:
        architecture, horizon = self.architecture, plans.shape[2]
        architecture.check_horizon(horizon)
        prediction = ConstantVelocity().predict(history, plans)
        scene_indices, slots = np.nonzero(get_input_range_mask(history) & history.wanted)
        # With no look-ahead, the features of step 0 are the same for every plan, so one plan is enough until step 1.
        agent_batch = build_agent_batch(
            history, plans if architecture.lookahead else plans[:, :1], scene_indices, slots
        )
        for step in range(0, horizon, architecture.steps_per_pass):
            if step == 1 and not architecture.lookahead:
                tracks = np.repeat(agent_batch.tracks, plans.shape[1], axis=1)
                agent_batch = AgentBatch(
                    build_ego_tracks(history, plans), agent_batch.scene_indices, tracks, agent_batch.observed_counts
                )
            steps = np.full(len(scene_indices), step)
            decode_residuals(agent_batch, steps, self._residual_scales, self._predict_residuals(agent_batch, steps))
        prediction[scene_indices, :, slots] = agent_batch.tracks[:, :, PAST_STEPS:]
        return prediction


class ContinuationNetwork(ReferenceNetwork):
    """The learned continuation of g-computation: the logged driver's expected plan, given its past and the lead's."""

    def __call__(self, history: History, horizon: int) -> Plans:
        if horizon != self.architecture.horizon:
            raise InputError(
                f"the continuation was trained with a horizon of {self.architecture.horizon} steps, not {horizon}"
            )
        residuals = self._predict_residuals(build_lead_batch(history, horizon), np.zeros(len(history), dtype=np.int64))
        progress = extrapolate_ego_progress(history, horizon) + residuals[:, ::2] * self._residual_scales
        progress = np.maximum.accumulate(np.maximum(progress, 0.0), axis=1)
        return Plans(progress[:, None], np.repeat(history.offset[:, None, None], horizon, axis=2))


def create_mlp(metadata: ModelMetadata, weights: list[FloatArray]) -> ReferenceModel | ContinuationNetwork:
    """Create the MLP that `metadata` describes, with `weights`."""
    if metadata.architecture.name == "continuation":
        return ContinuationNetwork(metadata, weights)
    return ReferenceModel(metadata, weights)
