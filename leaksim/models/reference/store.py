"""Loading of reference networks, which are shipped, cached, or trained on first use."""

from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, overload

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.models.reference.architectures import NETWORKS, get_architecture
from leaksim.models.reference.dataset import collect_windows
from leaksim.models.reference.networks import ContinuationNetwork, ReferenceModel, create_mlp, get_layer_sizes
from leaksim.models.reference.weights_file import ModelMetadata, read_weights
from leaksim.scenes import Source
from leaksim.sim.simulator import check_sequence_lengths
from leaksim.storage import compute_hash, get_cache_directory
from leaksim.units import DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS
lazy from leaksim.models.reference.training import DEFAULT_TRAINING_STEPS, train_network
lazy from leaksim.models.reference.transformer import TransformerModel, check_device, list_parameter_shapes
lazy from leaksim.models.reference.transformer_training import collect_scene_windows, train_transformer

SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
TRAINING_METHOD_VERSION = 1
"""Increment this, and retrain the shipped weights, if a change to the engine, features or training alters weights."""
MAX_FINE_TUNING_STEPS = 2000
type Network = ReferenceModel | TransformerModel


def load_weights(
    path: Path, require_checksum: bool = False, device: str = "cpu"
) -> ReferenceModel | ContinuationNetwork | TransformerModel:
    """Load the network that `read_weights(path, require_checksum)` returns. A transformer runs on `device`."""
    metadata, weights = read_weights(path, require_checksum)
    if metadata.network == "transformer":
        expected_shapes = list_parameter_shapes(metadata.architecture)
    else:
        matrix_shapes = pairwise(get_layer_sizes(metadata.architecture))
        expected_shapes = [shape for matrix_shape in matrix_shapes for shape in (matrix_shape, matrix_shape[1:])]
    if (shapes := [weight.shape for weight in weights]) != expected_shapes:
        raise InputError(
            f"{path}: the weight shapes are {shapes}, but a {metadata.architecture.name} network has {expected_shapes}"
        )
    return create_mlp(metadata, weights) if metadata.network == "mlp" else TransformerModel(metadata, weights, device)


class References:
    """Loads or trains reference networks. torch is imported only to train one, or for a transformer.

    Args:
        source: the scenario or log whose train split the networks are trained on.
        horizon: the number of states in a plan.
        progress: whether to show a progress bar during training.
        episodes: the number of train scenes, or None for the source's default.
        steps: the number of optimiser steps, or None for 6,000.
        network: the kind of the world models, `mlp` or `transformer`. The continuation is always an MLP.
        device: the torch device of a transformer.
    """

    def __init__(
        self,
        source: Source,
        horizon: int = DEFAULT_HORIZON_STEPS,
        progress: bool = True,
        episodes: int | None = None,
        steps: int | None = None,
        network: str = "mlp",
        device: str = "cpu",
    ) -> None:
        if network not in NETWORKS:
            raise create_unknown_name_error("network", network, NETWORKS)
        if device != "cpu":
            check_device(device)
        check_sequence_lengths(DEFAULT_HISTORY_STEPS, horizon)
        if steps is not None and steps < 1:
            raise InputError(f"steps must be at least 1, not {steps}")
        self.source = source
        self.horizon = horizon
        self.progress = progress
        self.episodes = episodes
        self.steps = steps
        self.network, self.device = network, device
        self._collect_windows = cache(partial(collect_windows, source, horizon, episodes))
        self._collect_scene_windows = cache(
            lambda counterfactual: collect_scene_windows(source, horizon, episodes, counterfactual)
        )

    def _is_transformer(self, name: str) -> bool:
        return self.network == "transformer" and name != "continuation"

    def _compute_training_hash(self, name: str, seed: int, counterfactual: bool) -> str:
        if not 0 <= seed < 2**32:
            raise InputError(f"a model seed must be between 0 and 2**32, not {seed}")
        canonical_name = get_architecture(name, self.horizon).name
        settings = (self.episodes, self.steps, counterfactual, *["transformer"] * self._is_transformer(name))
        return compute_hash(
            TRAINING_METHOD_VERSION, self.source.training_hash, canonical_name, self.horizon, int(seed), settings
        )

    def get_file_name(self, name: str, seed: int, counterfactual: bool = False) -> str:
        """Return the weights file name for `get(name, seed, counterfactual)`. It ends in the training hash."""
        canonical_name = get_architecture(name, self.horizon).name
        prefix = "transformer-" if self._is_transformer(name) else ""
        return f"{prefix}{canonical_name}-{seed}-{self._compute_training_hash(name, seed, counterfactual)}.safetensors"

    # The overloads overlap because a type cannot express "any string except 'continuation'".
    @overload
    def get(  # type: ignore[overload-overlap]
        self, name: Literal["continuation"], seed: int = 0, counterfactual: bool = False
    ) -> ContinuationNetwork: ...

    @overload
    def get(self, name: str, seed: int = 0, counterfactual: bool = False) -> Network: ...

    def get(self, name: str, seed: int = 0, counterfactual: bool = False) -> Network | ContinuationNetwork:
        """Load a network. If it has no weights file with a valid checksum, train it and cache it.

        Args:
            name: a name for `get_architecture`.
            seed: the training seed.
            counterfactual: whether to return the network after fine-tuning on counterfactual plans.
        """
        file_name = self.get_file_name(name, seed, counterfactual)
        cached_path = get_cache_directory() / "models" / file_name
        for path in (SHIPPED_WEIGHTS_DIRECTORY / file_name, cached_path):
            with suppress(InputError):  # the file is missing or corrupt
                return load_weights(path, require_checksum=True, device=self.device)
        network = self.fit(name, seed, counterfactual)
        with suppress(OSError):  # an unwritable cache only causes retraining
            network.save(cached_path)
        return network

    def fit(self, name: str, seed: int = 0, counterfactual: bool = False) -> Network | ContinuationNetwork:
        """Train the network of `get(name, seed, counterfactual)`, without reading or writing its weights file."""
        metadata = ModelMetadata(
            architecture=get_architecture(name, self.horizon),
            network="transformer" if self._is_transformer(name) else "mlp",
            seed=int(seed),
            source_name=self.source.name,
            training_hash=self._compute_training_hash(name, seed, counterfactual),
        )
        step_count = self.steps or DEFAULT_TRAINING_STEPS
        if counterfactual:
            step_count = min(step_count, MAX_FINE_TUNING_STEPS)
        pretrained: Any = self.get(name, seed) if counterfactual else None
        if self._is_transformer(name):
            scene_windows = self._collect_scene_windows(counterfactual)
            return train_transformer(metadata, scene_windows, step_count, pretrained, self.progress, self.device)
        windows = self._collect_windows(name == "continuation", counterfactual)
        return train_network(metadata, windows, step_count, pretrained, self.progress)
