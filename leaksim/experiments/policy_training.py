"""Training of single-step policies on the crashes that a model predicts."""

from itertools import chain, pairwise

import numpy as np
import torch

from leaksim.models.reference.torch_settings import use_training_settings
from leaksim.units import BoolArray, FloatArray

POLICY_BATCH_SIZE = 128
POLICY_LEARNING_RATE = 2e-2
POLICY_HIDDEN_SIZE = 64
INITIAL_ENTROPY_WEIGHT_MPS2 = 1.0
FINAL_ENTROPY_WEIGHT_MPS2 = 0.01
"""The weight of the entropy bonus, which prevents premature convergence, decays geometrically to this value."""
_MIN_FEATURE_STD = 1e-9
_MIN_LOG_PROBABILITY = -30
"""Avoids subnormal floats, on which arithmetic is slow."""

type _BatchedLayer = tuple[torch.Tensor, torch.Tensor]
"""The weights [L, outputs, inputs] and biases [L, outputs, 1] of one linear layer in each of L policies."""


def _initialize_batched_layer(
    policy_count: int, input_size: int, output_size: int, generator: torch.Generator
) -> _BatchedLayer:
    """Return one `input_size` by `output_size` layer for each of `policy_count` policies.

    The weights and biases are sampled from `generator`, uniformly in ±1 / sqrt(`input_size`).
    """
    weights = (2 * torch.rand(policy_count, output_size, input_size, generator=generator) - 1) / input_size**0.5
    biases = (2 * torch.rand(policy_count, output_size, 1, generator=generator) - 1) / input_size**0.5
    return weights.requires_grad_(), biases.requires_grad_()


def _compute_logits(layers: list[_BatchedLayer], features: torch.Tensor) -> torch.Tensor:
    """Compute the logits [L, A, W] of the L policies in `layers` for `features` [F, W]."""
    *hidden_layers, (output_weights, output_biases) = layers
    activations = features.expand(len(output_weights), -1, -1)
    for weights, biases in hidden_layers:
        activations = torch.baddbmm(biases, weights, activations).relu_()
    return torch.baddbmm(output_biases, output_weights, activations)


@use_training_settings()
def train_policies(
    *,
    train_features: FloatArray,
    is_predicted_crash: BoolArray,
    action_rewards: FloatArray,
    crash_penalties: FloatArray,
    evaluation_features: FloatArray,
    seed: int,
    step_count: int,
) -> FloatArray:
    """Train a softmax MLP for each crash penalty, and return its action probabilities [L, W, A] on held-out windows.

    Each policy maximises the expected action reward minus its penalty for a predicted crash. The expectation over
    actions is exact, so only the batch is sampled.

    Args:
        train_features: [V, F] the features of the training windows.
        is_predicted_crash: [V, A] whether the model predicts a crash for each training window and action.
        action_rewards: [A] the reward of each action, in m/s².
        crash_penalties: [L] the penalty of each policy, in m/s².
        evaluation_features: [W, F] the features of the held-out windows.
        seed: the seed of the initial weights and of the batches.
        step_count: the number of batches.
    """
    generator = torch.Generator().manual_seed(seed)
    feature_mean, feature_std = train_features.mean(axis=0), train_features.std(axis=0)
    feature_scale = np.where(feature_std > _MIN_FEATURE_STD, feature_std, np.inf)  # a constant feature maps to 0

    def standardize_features(features: FloatArray) -> torch.Tensor:
        return torch.tensor((features - feature_mean) / feature_scale).float().T

    train_inputs = standardize_features(train_features)
    crash_indicators = torch.tensor(is_predicted_crash.T).float()
    rewards = torch.tensor(action_rewards).float()[:, None]
    penalties = torch.tensor(crash_penalties).float()[:, None, None]

    layer_sizes = [len(train_inputs), POLICY_HIDDEN_SIZE, POLICY_HIDDEN_SIZE, len(rewards)]
    layers = [
        _initialize_batched_layer(len(penalties), input_size, output_size, generator)
        for input_size, output_size in pairwise(layer_sizes)
    ]
    optimizer = torch.optim.Adam(chain.from_iterable(layers), POLICY_LEARNING_RATE, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, POLICY_LEARNING_RATE, total_steps=max(step_count, 10))
    for entropy_weight in np.geomspace(INITIAL_ENTROPY_WEIGHT_MPS2, FINAL_ENTROPY_WEIGHT_MPS2, step_count):
        batch_indices = torch.randint(train_inputs.shape[1], (POLICY_BATCH_SIZE,), generator=generator)
        logits = _compute_logits(layers, train_inputs[:, batch_indices])
        log_probabilities = logits.log_softmax(dim=1).clamp(min=_MIN_LOG_PROBABILITY)
        probabilities = log_probabilities.exp()
        action_costs = entropy_weight * log_probabilities + penalties * crash_indicators[:, batch_indices] - rewards
        loss = (probabilities * action_costs).sum().div(POLICY_BATCH_SIZE)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    logits = _compute_logits(layers, standardize_features(evaluation_features))
    return logits.detach().softmax(dim=1).transpose(1, 2).double().numpy()
