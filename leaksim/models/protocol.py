"""The `WorldModel` protocol, and helpers for composing and naming models."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from leaksim.portable.prediction import ModelOutput
from leaksim.sim import History
from leaksim.units import FloatArray, IntArray

type PlanQuerier = Callable[[IntArray | slice, FloatArray], ModelOutput]
"""Maps the indices of some scenes of one history, and plans [B, P, T, 3] for those, to a model's output."""


class WorldModel(Protocol):
    """Any object with the method `predict`. There is no base class.

    Four attributes are optional. `dt_s` is the time between the states of its history, plans and output, by default
    0.5 s. `history_steps` is the length of its history. `own_inputs = True` declares that the model fetches images or
    other inputs by scene and time, so it cannot take a generated history. `privileged = True` declares that it reads
    the simulator. Declare them on the outermost model.
    """

    def predict(self, history: History, plans: FloatArray) -> ModelOutput:
        """Predict each agent's future positions, conditioned on each ego plan.

        Args:
            history: the observed states of B scenes with N agent slots.
            plans: [B, P, T, 3] the ego's x, y and heading, in the current ego frame, from one step ahead.

        Returns:
            Positions [B, P, N, T, 2] in m, in the same frame and at the same times, or a `Prediction` with several
            modes. Slots that are not valid now are ignored.
        """


class CompositeModel:
    """Base class of a model that wraps `submodels`. It is `privileged` or has `own_inputs` if any of them does."""

    def __init__(self, *submodels: WorldModel) -> None:
        self.submodels = submodels

    @property
    def privileged(self) -> bool:
        return any(getattr(submodel, "privileged", False) for submodel in self.submodels)

    @property
    def own_inputs(self) -> bool:
        return any(getattr(submodel, "own_inputs", False) for submodel in self.submodels)


class PreparedModel(CompositeModel, ABC):
    """Base class of a built-in model that shares work between the queries from one history."""

    @abstractmethod
    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        """Implement the function `prepare_queries` for `history` and `horizon`."""

    def predict(self, history: History, plans: FloatArray) -> ModelOutput:
        return self.prepare_queries(history, plans.shape[2])(slice(None), plans)


def _is_defined_in_package(model: object) -> bool:
    return type(model).__module__.startswith("leaksim.")


def has_builtin_class(model: object) -> bool:
    """Return whether the class of `model` is built in. A user's subclass is not, although it inherits `is_builtin`."""
    return _is_defined_in_package(model) and getattr(model, "is_builtin", False)


def prepare_queries(model: WorldModel, history: History, horizon: int) -> PlanQuerier:
    """Return a function for several queries of `model` from `history`, with plans of `horizon` steps.

    A built-in model with a method of this name computes once whatever does not depend on the plans.
    """
    if _is_defined_in_package(model) and hasattr(model, "prepare_queries"):
        return model.prepare_queries(history, horizon)
    return lambda scene_indices, plans: model.predict(history.take(scene_indices), plans)


def is_builtin_model(model: object) -> bool:
    """Return whether `model` runs no user code, either itself or in a model that it wraps."""
    if isinstance(model, CompositeModel):
        return _is_defined_in_package(model) and all(is_builtin_model(submodel) for submodel in model.submodels)
    return has_builtin_class(model)


def is_costly_model(model: object) -> bool:
    """Return whether `model` runs user code, or a built-in model that sets `is_costly`, for each plan."""
    submodels = getattr(model, "submodels", ())
    return not is_builtin_model(model) or getattr(model, "is_costly", False) or any(map(is_costly_model, submodels))


def get_display_name(model_or_planner: object) -> str:
    """Return the name of `model_or_planner` in tables and messages: its `name`, or else its class name."""
    name = getattr(model_or_planner, "name", None)
    return name if isinstance(name, str) and name else type(model_or_planner).__name__
