"""`Prediction`, the output of a model with several modes, and the conversion and assembly of model outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Union

import numpy as np

from leaksim.errors import PluginError
from leaksim.units import FloatArray


@dataclass(frozen=True, eq=False)
class Prediction:
    """K possible futures of N agents, under each of P plans in B scenes. K may vary between calls.

    K is at most 256, and the order of the modes does not matter. Probabilities must be non-negative and sum to 1 within
    0.02.

    Attributes:
        positions: [B, P, K, N, T, 2] x and y in m, in the current ego frame.
        probabilities: [B, P, K] for joint modes, each of which is a future of the whole scene; [B, P, K, N] for
            marginal modes, which are independent between agents; or None for equally likely joint samples.
        headings: [B, P, K, N, T] in rad, for the safety check and g-computation. None selects the direction of motion.
    """

    positions: FloatArray
    probabilities: FloatArray | None = None
    headings: FloatArray | None = None

    @property
    def mode_count(self) -> int:
        """K."""
        return self.positions.shape[-4]

    @property
    def is_marginal(self) -> bool:
        """Whether each agent has its own probabilities."""
        return self.probabilities is not None and self.probabilities.ndim == self.positions.ndim - 2

    @property
    def weights(self) -> FloatArray:
        """The probabilities with an agent axis: [B, P, K, N] for marginal modes, and otherwise [B, P, K, 1]."""
        if self.probabilities is None:
            return np.full((*self.positions.shape[:-3], 1), 1 / self.mode_count)
        return self.probabilities if self.is_marginal else self.probabilities[..., None]

    def map_arrays(self, function: Callable[[Any], Any]) -> Prediction:
        """Return the prediction that results from applying `function` to each of its arrays."""
        arrays = self.probabilities, self.headings
        return Prediction(function(self.positions), *(None if array is None else function(array) for array in arrays))


ModelOutput = Union[FloatArray, Prediction]
"""What `predict` returns: positions [B, P, N, T, 2], or modes."""


def map_output(output: ModelOutput, function: Callable[[Any], Any]) -> ModelOutput:
    """Apply `function`, which may change only the scene and plan axes, to each array of `output`."""
    return output.map_arrays(function) if isinstance(output, Prediction) else function(output)


def to_prediction(output: ModelOutput) -> Prediction:
    """Return `output` as a `Prediction`. Plain positions become its only mode."""
    return output if isinstance(output, Prediction) else Prediction(output[..., None, :, :, :])


def compute_mean_positions(output: ModelOutput) -> FloatArray:
    """Compute the expectation [B, P, N, T, 2] of the positions in `output` over its modes."""
    if not isinstance(output, Prediction):
        return output
    weights = np.broadcast_to(output.weights, output.positions.shape[:-2])
    return np.einsum("bpkn,bpkntc->bpntc", weights, output.positions)


def copy_output(output: Any) -> ModelOutput:
    """Return a model's `output` with each array copied to float64. Raises `PluginError` if it is not numeric."""

    def copy_array(array: Any) -> FloatArray:
        try:
            if not isinstance(array, tuple) and array is not None:
                return np.array(np.asarray(array), dtype=np.float64, order="C")
        except (TypeError, ValueError, RuntimeError):
            pass
        raise PluginError(f"must return a NumPy array of numbers or a Prediction of such, not {type(array).__name__}")

    return map_output(output, copy_array)


def check_output_shape(output: ModelOutput, batch_shape: dict[str, int], agent_count: int, step_count: int) -> None:
    """Raise `PluginError` unless every array of `output` has a valid shape.

    Args:
        output: a model's output, converted to arrays.
        batch_shape: the name and size of each leading axis, such as B and P.
        agent_count: the number of agent slots.
        step_count: the number of states in a plan.
    """
    agent_axis = {"N" if batch_shape else "n": agent_count}

    def check_array(label: str, array: FloatArray, *valid_shapes: dict[str, int]) -> None:
        if array.shape not in (tuple(shape.values()) for shape in valid_shapes):
            expected = " or ".join(f"[{', '.join(shape)}] = {tuple(shape.values())}" for shape in valid_shapes)
            has_mode_axis = not label and array.ndim == len(valid_shapes[0]) + 1
            hint = "; return modes as a Prediction" if has_mode_axis else ""
            raise PluginError(f"returned {label}shape {array.shape}, not {expected}{hint}")

    if not isinstance(output, Prediction):
        check_array("", output, {**batch_shape, **agent_axis, "T": step_count, "2": 2})
        return
    mode_count = (*output.positions.shape[len(batch_shape) :], 1)[0]
    mode_shape = {**batch_shape, "K": mode_count}
    check_array("positions of ", output.positions, {**mode_shape, **agent_axis, "T": step_count, "2": 2})
    if not mode_count:
        raise PluginError("returned 0 modes")
    if output.probabilities is not None:
        check_array("probabilities of ", output.probabilities, mode_shape, {**mode_shape, **agent_axis})
    if output.headings is not None:
        check_array("headings of ", output.headings, {**mode_shape, **agent_axis, "T": step_count})


def assemble_output(shape: tuple[int, ...], parts: Sequence[tuple[Any, slice, Any, ModelOutput]]) -> ModelOutput:
    """Combine the outputs of several calls. A part with fewer modes is padded with copies of probability 0.

    Args:
        shape: (B, P, N, T) of the result. Entries that no part covers are zero.
        parts: each call's scenes, plans and slots, and its output with all five or six axes.
    """
    scene_count, plan_count, agent_count, step_count = shape
    if not any(isinstance(output, Prediction) for *_, output in parts):
        positions = np.zeros((*shape, 2))
        for scene_slice, plan_slice, slots, output in parts:
            positions[scene_slice, plan_slice, slots] = compute_mean_positions(output)
        return positions
    predictions = [to_prediction(output) for *_, output in parts]
    if len({prediction.is_marginal for prediction in predictions if prediction.mode_count > 1}) > 1:
        raise PluginError("returned joint modes in one call and marginal modes in another")
    is_marginal = any(prediction.is_marginal for prediction in predictions if prediction.mode_count > 1)
    mode_count = max(prediction.mode_count for prediction in predictions)
    positions = np.zeros((scene_count, plan_count, mode_count, agent_count, step_count, 2))
    weights = np.zeros((scene_count, plan_count, mode_count, agent_count if is_marginal else 1))
    weights[:, :, 0] = 1.0
    has_headings = all(prediction.headings is not None for prediction in predictions)
    headings = np.zeros(positions.shape[:-1]) if has_headings else None
    for (scene_slice, plan_slice, slots, _), prediction in zip(parts, predictions):
        is_padded = prediction.mode_count < mode_count
        mode_indices = np.arange(mode_count) % prediction.mode_count if is_padded else slice(None)
        positions[scene_slice, plan_slice, :, slots] = prediction.positions[:, :, mode_indices]
        weights[scene_slice, plan_slice, : prediction.mode_count, slots if is_marginal else slice(None)] = (
            prediction.weights if is_marginal else prediction.weights[..., :1]
        )
        if headings is not None and prediction.headings is not None:
            headings[scene_slice, plan_slice, :, slots] = prediction.headings[:, :, mode_indices]
    return Prediction(positions, weights if is_marginal else weights[..., 0], headings)
