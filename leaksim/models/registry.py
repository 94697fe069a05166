"""Resolution of names to world models, to the two sides of a dose, and to repaired models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.models.baselines import ConstantVelocity
from leaksim.models.oracle import Oracle
from leaksim.models.plugins import Plugin, is_plugin_spec
from leaksim.models.protocol import WorldModel
from leaksim.models.reference.architectures import REFERENCE_MODELS
from leaksim.models.reference.networks import ContinuationNetwork
from leaksim.models.reference.store import References, load_weights
from leaksim.models.repairs import GComputation, PastOnly
from leaksim.models.validation import ValidatedModel

ModelLike = WorldModel | str | PathLike[str]
BUILTIN_MODELS = (*REFERENCE_MODELS, "constant-velocity", "oracle")
REPAIRS = ("past-only", "g-computation")
MAX_TIMEOUT_S = 1e6
_CONTINUATIONS = ("learned", "fixed")


@dataclass(frozen=True)
class ModelRequest:
    """A model, and how to load and call it.

    Attributes:
        model: a built-in name, the path of a weights file, a plug-in spec or a model object.
        name: the name that the user gave it, or "".
        arguments: keywords for a plug-in's class or factory.
        python: the interpreter of a plug-in, or None for this process.
        batch_size: the maximum number of scene-plan pairs in one call, or None for no limit.
        timeout_s: the maximum duration of one call, or None for no limit.
    """

    model: ModelLike
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    python: str | PathLike[str] | None = None
    batch_size: int | None = None
    timeout_s: float | None = None

    def __post_init__(self) -> None:
        if self.batch_size is not None and self.batch_size < 1:
            raise InputError(f"--batch-size must be at least 1, not {self.batch_size}")
        if self.timeout_s is not None and not 0 < self.timeout_s <= MAX_TIMEOUT_S:
            raise InputError(f"--model-timeout must be above 0 and at most {MAX_TIMEOUT_S:g} s, not {self.timeout_s}")


def is_reference_model(model: object) -> bool:
    """Return whether `model` names a reference network, which has separate weights for each seed."""
    model = model.model if isinstance(model, ModelRequest) else model
    return (
        isinstance(model, str)
        and not is_plugin_spec(model)
        and not model.endswith(".safetensors")
        and (model in REFERENCE_MODELS or model.startswith("lookahead-"))
    )


def _create_model(request: ModelRequest, references: References, seed: int) -> tuple[WorldModel, str]:
    """Return the model of `request`, and its name or "" for its own. `references` and `seed` select a network."""
    request = preload_plugin(request)
    if isinstance(request.model, ValidatedModel):
        return request.model.model, request.name or request.model.name
    if not isinstance(request.model, str | PathLike):
        return request.model, request.name
    name = str(request.model)
    if name.endswith(".safetensors"):
        network = load_weights(Path(name), device=references.device)
        if isinstance(network, ContinuationNetwork):
            raise InputError(f"{name} contains the continuation network of g-computation, which is not a world model")
        return network, Path(name).name
    if is_reference_model(name):
        return references.get(name, seed), name
    if name in BUILTIN_MODELS:
        return Oracle() if name == "oracle" else ConstantVelocity(), name
    raise create_unknown_name_error("model", name, [*BUILTIN_MODELS, "path/file.py:Name"])


def load_model(model: ModelLike | ModelRequest, references: References, seed: int = 0) -> ValidatedModel:
    """Load a world model, and wrap it with validation.

    Args:
        model: a request, or the `model` of one.
        references: the store of reference networks.
        seed: the training seed of a reference network.
    """
    request = model if isinstance(model, ModelRequest) else ModelRequest(model)
    if isinstance(request.model, ValidatedModel) and request == ModelRequest(request.model):
        return request.model
    return ValidatedModel(*_create_model(request, references, seed), request.batch_size, request.timeout_s)


def preload_plugin(request: ModelRequest) -> ModelRequest:
    """Return `request` with its plug-in loaded, if it names one, so that each `load_model` of it shares that object."""
    if not is_plugin_spec(request.model):
        return request
    plugin = Plugin(str(request.model), "predict", request.arguments, request.python)
    return replace(request, model=plugin, arguments={}, python=None)


def load_dose_models(
    model: ModelLike | ModelRequest | None,
    causal: ModelLike | ModelRequest | None,
    references: References,
    seed: int = 0,
    prepare: Callable[[WorldModel], WorldModel] = lambda model: model,
) -> tuple[WorldModel, WorldModel]:
    """Load the causal and the leaky side of a dose, and return them in that order.

    Args:
        model: the leaky side, by default `whole-plan`.
        causal: the causal side. The default is the reference network `causal` if `model` is a reference network,
            and otherwise the past-only repair of `model`.
        references: the store of reference networks.
        seed: the training seed of each reference network.
        prepare: maps each loaded model to the one to use, before the past-only repair wraps it.
    """
    model = "whole-plan" if model is None else model
    leaky = prepare(load_model(model, references, seed))
    if causal is None and not is_reference_model(model):
        return PastOnly(leaky), leaky
    return prepare(load_model("causal" if causal is None else causal, references, seed)), leaky


def repaired(
    model: WorldModel, repair: str, references: References, seed: int = 0, continuation: str = "learned"
) -> WorldModel:
    """Return a world model that applies a repair to `model`.

    If `model` declares a rate and you call the result yourself, its history is interpolated from the 0.5 s states.

    Args:
        model: the model to repair.
        repair: `past-only` or `g-computation`.
        references: the store that supplies the learned continuation.
        seed: the training seed of the learned continuation.
        continuation: the continuation of g-computation, `learned` or `fixed`.
    """
    if repair not in REPAIRS:
        raise create_unknown_name_error("repair", repair, REPAIRS)
    if continuation not in _CONTINUATIONS:
        raise create_unknown_name_error("continuation", continuation, _CONTINUATIONS)
    if repair == "past-only":
        return PastOnly(model)
    with_fixed_continuation = GComputation(model)  # rejects an unsupported model before any training starts
    if continuation == "fixed":
        return with_fixed_continuation
    try:
        return GComputation(model, references.get("continuation", seed))
    except InputError as error:
        raise InputError(
            f"g-computation cannot train its continuation, so pass --continuation fixed: {error}"
        ) from error
