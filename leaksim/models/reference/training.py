"""Training of a reference network with torch."""

import math
from itertools import pairwise

import msgspec
import torch

from leaksim.errors import InputError
from leaksim.models.reference.dataset import TrainingWindows
from leaksim.models.reference.networks import (
    ContinuationNetwork,
    ReferenceModel,
    ReferenceNetwork,
    apply_mlp,
    create_mlp,
    get_layer_sizes,
)
from leaksim.models.reference.torch_settings import use_training_settings
from leaksim.models.reference.weights_file import ModelMetadata
from leaksim.progress import create_progress_bar

DEFAULT_TRAINING_STEPS = 6000
REFERENCE_BATCH_SIZE = 512
REFERENCE_LEARNING_RATE = 3e-3
_VALIDATION_INTERVAL_STEPS = 250


def _initialize_mlp_weights(layer_sizes: list[int], generator: torch.Generator) -> list[torch.Tensor]:
    """Sample each layer's matrix and bias uniformly within ±1 / sqrt(fan-in)."""
    return [
        (2 * torch.rand(shape, generator=generator) - 1) / math.sqrt(fan_in)
        for fan_in, fan_out in pairwise(layer_sizes)
        for shape in ((fan_in, fan_out), (fan_out,))
    ]


def _apply_torch_layer(inputs: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor, has_relu: bool) -> torch.Tensor:
    if has_relu:
        return torch.addmm(bias, inputs, matrix).relu_()
    # The output matrix has few columns, and its product is five times as fast when transposed.
    return torch.addmm(bias.unsqueeze(1), matrix.T.contiguous(), inputs.T).T


def _compute_huber_loss(weights: list[torch.Tensor], inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.huber_loss(apply_mlp(weights, inputs, _apply_torch_layer), targets)


@use_training_settings()
def train_network(
    metadata: ModelMetadata,
    windows: TrainingWindows,
    step_count: int = DEFAULT_TRAINING_STEPS,
    pretrained: ReferenceNetwork | None = None,
    show_progress: bool = True,
) -> ReferenceModel | ContinuationNetwork:
    """Train a network with AdamW and a one-cycle schedule.

    Args:
        metadata: the network's architecture and seed.
        windows: the training data.
        step_count: the number of optimiser steps.
        pretrained: a network to fine-tune, at a tenth of the learning rate, keeping the last checkpoint. With None,
            training starts from scratch and keeps the checkpoint with the lowest held-out loss.
        show_progress: whether to show a progress bar.
    """
    architecture = metadata.architecture
    inputs, targets, is_held_out = map(torch.from_numpy, windows.build_examples(architecture))
    held_out_inputs, held_out_targets = inputs[is_held_out], targets[is_held_out]
    inputs, targets = inputs[~is_held_out], targets[~is_held_out]
    if not len(inputs):
        raise InputError(
            f"no agent track in the train scenes of {metadata.source_name} is long enough to train {architecture.name}"
        )
    generator = torch.Generator().manual_seed(metadata.seed)
    if pretrained:
        weights = [torch.tensor(weight) for weight in pretrained.weights]
        learning_rate = REFERENCE_LEARNING_RATE / 10
    else:
        weights = _initialize_mlp_weights(get_layer_sizes(architecture), generator)
        # A feature that is always zero in training must not affect the prediction when it is not zero.
        weights[0][inputs.abs().amax(dim=0) == 0] = 0.0
        learning_rate = REFERENCE_LEARNING_RATE
    optimizer = torch.optim.AdamW([weight.requires_grad_() for weight in weights], learning_rate, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=max(step_count, 10))
    best_loss, best_weights = math.inf, weights
    progress_label = f"training {architecture.name}, seed {metadata.seed}"
    steps = create_progress_bar(range(1, step_count + 1), progress_label, show_progress, unit="step")
    for step in steps:
        batch_indices = torch.randint(len(inputs), (REFERENCE_BATCH_SIZE,), generator=generator)
        optimizer.zero_grad()
        _compute_huber_loss(
            weights, inputs.index_select(0, batch_indices), targets.index_select(0, batch_indices)
        ).backward()
        optimizer.step()
        scheduler.step()
        is_validation_step = step == step_count or (step % _VALIDATION_INTERVAL_STEPS == 0 and not pretrained)
        if is_validation_step and len(held_out_inputs):
            checkpoint = [weight.detach().clone() for weight in weights]
            if (loss := float(_compute_huber_loss(checkpoint, held_out_inputs, held_out_targets))) < best_loss:
                best_loss, best_weights = loss, checkpoint
    metadata = msgspec.structs.replace(metadata, held_out_loss=best_loss if best_loss < math.inf else None)
    return create_mlp(metadata, [weight.detach().numpy() for weight in best_weights])
