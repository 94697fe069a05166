"""The paper's transformer as a reference model. Padding tokens enter nothing but the attention weights."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leaksim.errors import InputError, summarize_exception
from leaksim.models.baselines import ConstantVelocity
from leaksim.models.protocol import PlanQuerier, PreparedModel
from leaksim.models.reference.architectures import Architecture
from leaksim.models.reference.attention import prepare_attention
from leaksim.models.reference.tokens import count_token_features, predict_shared_pass, roll_out_tokens, select_tokens
from leaksim.models.reference.torch_settings import use_training_settings
from leaksim.models.reference.weights_file import ModelMetadata, write_weights
from leaksim.sim import History
from leaksim.units import BoolArray, FloatArray, IntArray

WIDTH, HEAD_COUNT, FEEDFORWARD_WIDTH, LAYER_COUNT = 128, 4, 256, 3
_TOKENS_PER_PASS = {"cpu": 2048, "cuda": 262_144}
"""On a CPU, a size at which the activations stay in its cache."""


class SceneTransformer(nn.Module):
    """A linear embedding, an encoder of standard post-norm layers, and a head, for `architecture`.

    Its initial weights depend only on `seed`, and torch's global random state is left unchanged.
    """

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.embedding = nn.Linear(count_token_features(architecture), WIDTH)
            self.layers: Any = nn.ModuleList(
                nn.TransformerEncoderLayer(WIDTH, HEAD_COUNT, FEEDFORWARD_WIDTH, batch_first=True)
                for _ in range(LAYER_COUNT)
            )
            output_count = 2 * architecture.steps_per_pass
            self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, output_count))

    def forward(
        self, features: Tensor, exists: Tensor, drop: Callable[[Tensor], Tensor] = lambda values: values
    ) -> Tensor:
        """Map the `features` [M, F] of the tokens in the mask `exists` [R, L] to [M, S, 2]. `drop` is dropout."""
        attend, hidden = prepare_attention(exists, drop), self.embedding(features)
        for layer in self.layers:
            projected = nn.functional.linear(hidden, layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias)
            attended = attend(projected.unflatten(1, (3, HEAD_COUNT, -1))).flatten(1)
            hidden = layer.norm1(hidden + drop(layer.self_attn.out_proj(attended)))
            hidden = layer.norm2(hidden + drop(layer.linear2(drop(layer.linear1(hidden).relu_()))))
        return self.head(hidden).view(len(features), -1, 2)

    @torch.no_grad()
    def encode_tokens(self, features: FloatArray, exists: BoolArray) -> FloatArray:
        """Call the network on the arrays `features` and `exists`, in passes of bounded size."""
        device, token_counts = self.embedding.weight.device, exists.sum(axis=1)
        rows_per_pass = max(_TOKENS_PER_PASS.get(device.type, _TOKENS_PER_PASS["cpu"]) // exists.shape[1], 1)
        token_offsets, outputs = np.r_[0, token_counts.cumsum()], []
        for start in range(0, len(exists), rows_per_pass):
            stop = min(start + rows_per_pass, len(exists))
            arrays = (
                features[token_offsets[start] : token_offsets[stop]],
                exists[start:stop, : token_counts[start:stop].max()],
            )
            outputs.append(self(*(torch.tensor(array, device=device) for array in arrays)))
        return torch.cat(outputs).cpu().numpy()


def list_parameter_shapes(architecture: Architecture) -> list[tuple[int, ...]]:
    """Return the shapes of the tensors in the weights file of a transformer with `architecture`."""
    with torch.device("meta"):
        return [tuple(parameter.shape) for parameter in SceneTransformer(architecture).parameters()]


def check_device(device: str) -> None:
    """Raise `InputError` unless torch can compute on `device`."""
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {device} is not available: {summarize_exception(error)}") from None


class TransformerModel(PreparedModel):
    """A trained transformer as a world model. Agents that have no token keep a constant velocity.

    Args:
        metadata: its architecture.
        weights: its parameters, which are stored in float16 and computed with in float32.
        device: the torch device on which it runs.
    """

    is_builtin = is_costly = True

    def __init__(self, metadata: ModelMetadata, weights: Sequence[FloatArray], device: str = "cpu") -> None:
        super().__init__()
        self.metadata, self.architecture, self.name = metadata, metadata.architecture, metadata.architecture.name
        self.weights: list[FloatArray] = [np.array(weight, np.float16, order="C") for weight in weights]
        self.device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return TransformerModel, (self.metadata, self.weights, self.device)

    def create_module(self) -> SceneTransformer:
        """Return a new module with this model's weights, on its device."""
        module = SceneTransformer(self.architecture)
        for parameter, weight in zip(module.parameters(), self.weights, strict=True):
            parameter.data = torch.from_numpy(weight.astype(np.float32))
        return module.to(self.device)

    _module = cached_property(create_module)

    def save(self, path: Path) -> None:
        """Write the weights file `path`."""
        write_weights(path, self.metadata, self.weights)

    @use_training_settings()
    def _encode_tokens(self, features: FloatArray, exists: BoolArray) -> FloatArray:
        return self._module.encode_tokens(features, exists)

    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        self.architecture.check_horizon(horizon)
        all_tokens, all_slots = select_tokens(history)
        shared_pass = predict_shared_pass(self._encode_tokens, self.architecture, all_tokens)

        def query(rows: IntArray | slice, plans: FloatArray) -> FloatArray:
            tokens, first_pass = all_tokens.take(rows), None if shared_pass is None else shared_pass[rows]
            positions = roll_out_tokens(self._encode_tokens, self.architecture, tokens, plans, first_pass)
            prediction = ConstantVelocity().predict(history.take(rows), plans)
            scene_indices, agent_indices = np.nonzero(tokens.valid[:, 1:, -1])
            slots = all_slots[rows][scene_indices, agent_indices]
            prediction[scene_indices, :, slots] = positions[scene_indices, :, 1 + agent_indices]
            return prediction

        return query
