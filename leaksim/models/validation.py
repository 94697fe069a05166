"""The boundary between leaksim and a world model: batching, resampling to its rate, and validation of its output."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from leaksim.errors import PluginError, summarize_exception
from leaksim.jit import kernel
from leaksim.models.protocol import (
    CompositeModel,
    PlanQuerier,
    WorldModel,
    get_display_name,
    has_builtin_class,
    prepare_queries,
)
from leaksim.models.rates import read_declared_rate, resample_history, resample_output, resample_plans
from leaksim.models.watchdog import CallTimeout, limit_duration, report_stall
from leaksim.portable.prediction import (
    ModelOutput,
    Prediction,
    assemble_output,
    check_output_shape,
    copy_output,
    to_prediction,
)
from leaksim.sim import History
from leaksim.units import DECISION_DT_S, BoolArray, FloatArray, IntArray

MAX_MODES = 256
"""The limit for one call of a user's model. The pooled modes of several draws may exceed it."""
MAX_POSITION_M = 1e9
"""The magnitude at or above which a predicted coordinate is an error."""
_PROBABILITY_SUM_TOLERANCE = 0.02
"""It covers a softmax in bfloat16."""


@kernel
def _count_invalid_coordinates(coordinates: FloatArray) -> int:
    invalid_count = 0
    for index in range(len(coordinates)):
        invalid_count += not abs(coordinates[index]) < MAX_POSITION_M  # a negated comparison also counts NaN
    return invalid_count


def are_positions_finite(positions: FloatArray) -> bool:
    """Return whether every coordinate of `positions` is finite and below `MAX_POSITION_M` in magnitude."""
    return not _count_invalid_coordinates(positions.reshape(-1))


class _SceneError(PluginError):
    """An invalid value in the output for the scene `scene_index`."""

    def __init__(self, message: str, scene_index: int) -> None:
        super().__init__(message)
        self.scene_index = scene_index


def _normalize_probabilities(prediction: Prediction, is_used: BoolArray) -> FloatArray:
    """Return the probabilities of `prediction` with sums of exactly 1, and uniform outside `is_used` [B, N]."""
    is_used = is_used if prediction.is_marginal else is_used.any(axis=1, keepdims=True)
    weights = np.where(is_used[:, None, None], prediction.weights, 1 / prediction.mode_count)
    sums = weights.sum(axis=2, keepdims=True)
    if not (is_valid := (weights >= 0) & (np.abs(sums - 1) <= _PROBABILITY_SUM_TOLERANCE)).all():
        scene_index, plan_index, _, slot = np.argwhere(~is_valid)[0]
        values = weights[scene_index, plan_index, :, slot]
        raise _SceneError(
            f"returned probabilities with a minimum of {values.min():.3g} and a sum of {values.sum():.3g} over the "
            "axis K; apply a softmax to logits, and divide the scores of the top K modes by their sum",
            scene_index,
        )
    weights /= sums
    return weights if prediction.is_marginal else weights[..., 0]


def _check_values(output: ModelOutput, history: History) -> None:
    """Raise `_SceneError` if `output`, which was predicted from `history`, has a value that is not finite."""
    prediction = to_prediction(output)
    for values in (prediction.positions, prediction.headings):
        if values is not None and not are_positions_finite(values):
            scene_index, _, _, slot = np.argwhere(~(np.abs(values) < MAX_POSITION_M))[0, :4]
            track = history.tracks[scene_index, slot]
            raise _SceneError(f"returned NaN, infinity or over 1e9 m for agent {track}", scene_index)


def sanitize_output(raw_output: Any, history: History, plans_shape: tuple[int, ...]) -> ModelOutput:
    """Return a validated copy of `raw_output`, for `history` and plans of `plans_shape` (B, P, T).

    Slots that are not valid or not wanted become zero, and a single mode without headings becomes plain positions.

    Raises:
        PluginError: with a message that continues the model's name.
    """
    output = copy_output(raw_output)  # a model may reuse its output buffer
    check_output_shape(output, {"B": plans_shape[0], "P": plans_shape[1]}, history.valid.shape[1], plans_shape[2])
    prediction, is_used = to_prediction(output), history.valid[:, :, -1] & history.wanted
    if prediction.mode_count > MAX_MODES:
        raise PluginError(f"returned {prediction.mode_count} modes; the limit is {MAX_MODES}")
    for values in (prediction.positions, prediction.headings):
        if values is not None:
            np.moveaxis(values, 3, 1)[~is_used] = 0.0
    _check_values(output, history)
    if not isinstance(output, Prediction):
        return output
    probabilities = _normalize_probabilities(output, is_used)
    if output.mode_count == 1 and output.headings is None:
        return output.positions[:, :, 0]
    return Prediction(output.positions, probabilities, output.headings)


class ValidatedModel(CompositeModel):
    """Raises `PluginError`, with the scene and time, if the wrapped model raises or returns an invalid prediction.

    Its own inputs and output have steps of 0.5 s, whatever rate the wrapped model declares.

    Args:
        model: the wrapped model. Unless it is built in, it receives copies of its inputs.
        name: its name in tables and messages, by default its display name.
        batch_size: the maximum number of scene-plan pairs in one call, or None for no limit.
        timeout_s: the maximum duration of one call, or None for no limit.
    """

    def __init__(
        self, model: WorldModel, name: str | None = None, batch_size: int | None = None, timeout_s: float | None = None
    ) -> None:
        self.name = name or get_display_name(model)
        if isinstance(model, type) or not callable(getattr(model, "predict", None)):
            raise PluginError(f"model {self.name} must be an object with a method predict(history, plans)")
        super().__init__(model)
        self.model, self.batch_size, self.timeout_s = model, batch_size, timeout_s
        self._wraps_builtin = has_builtin_class(model)
        self.rate = None if self._wraps_builtin else read_declared_rate(model, self.name)

    def predict(self, history: History, plans: FloatArray) -> ModelOutput:
        if self.rate is None or history.dt_s != DECISION_DT_S:  # the latter is a call from a model at its own rate
            return self._predict_in_batches(history, plans)
        model_history = resample_history(history, self.rate)
        output = self._predict_in_batches(model_history, resample_plans(history, plans, self.rate.dt_s))
        return resample_output(output, history, model_history, plans.shape[2])

    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        """Implement the function `prepare_queries` for `history` and `horizon`."""
        if self.batch_size or not self._wraps_builtin:
            return lambda scene_indices, plans: self.predict(history.take(scene_indices), plans)
        query = prepare_queries(self.model, history, horizon)

        def query_with_validation(scene_indices: IntArray | slice, plans: FloatArray) -> ModelOutput:
            output = query(scene_indices, plans)
            # Invalid values are rare, and `predict` then raises the error that locates them.
            is_finite = are_positions_finite(to_prediction(output).positions)
            return output if is_finite else self.predict(history.take(scene_indices), plans)

        return query_with_validation

    def _predict_in_batches(self, history: History, plans: FloatArray) -> ModelOutput:
        scene_count, plan_count, step_count, _ = plans.shape
        if not self.batch_size or scene_count * plan_count <= self.batch_size:
            return self._predict_batch(history, plans)
        scenes_per_batch = max(self.batch_size // plan_count, 1)
        plans_per_batch = min(self.batch_size, plan_count)
        parts = []
        for first_scene_index in range(0, scene_count, scenes_per_batch):
            scene_slice = slice(first_scene_index, first_scene_index + scenes_per_batch)
            batch_history = history.take(scene_slice)
            for first_plan_index in range(0, plan_count, plans_per_batch):
                plan_slice = slice(first_plan_index, first_plan_index + plans_per_batch)
                output = self._predict_batch(batch_history, plans[scene_slice, plan_slice])
                parts.append((scene_slice, plan_slice, slice(None), output))
        try:
            return assemble_output((scene_count, plan_count, history.valid.shape[1], step_count), parts)
        except PluginError as error:
            raise self._create_error(str(error), history.describe_scene(0)) from None

    def _call_model(self, history: History, plans: FloatArray) -> Any:
        """Return the wrapped model's unvalidated output for `history` and `plans`."""
        if self._wraps_builtin:
            return self.model.predict(history, plans)
        if history.tick_record:
            history = history.replace(tick_record=None)
        scene_indices = np.arange(len(history))
        # `History.take` drops the simulator from a privileged history.
        history_copy = history.take(scene_indices) if self.privileged else History.take(history, scene_indices)
        location = f"{history.describe_scene(0)}, in a batch of {len(history)}" if len(history) else "no scene"
        advice = f" ({location}); --model-timeout SECONDS ends such a call"
        try:
            with report_stall(f"predict() of model {self.name}", advice), limit_duration(self.timeout_s):
                return self.model.predict(history_copy, plans.copy())
        except CallTimeout as error:
            raise self._create_error(f"exceeded --model-timeout {self.timeout_s:g} s", location, error) from error

    def _create_error(self, problem: str, location: str, cause: BaseException | None = None) -> PluginError:
        error = PluginError(f"model {self.name} {problem} ({location})")
        error.details = getattr(cause, "details", "")
        return error

    def _predict_batch(self, history: History, plans: FloatArray) -> ModelOutput:
        """Call the wrapped model on `history` and `plans`, and validate its output's type, shape and values."""
        try:
            output = self._call_model(history, plans)
        except PluginError:
            raise
        except (Exception, SystemExit) as error:
            location = self._find_failing_scene(history, plans)
            raise self._create_error(f"raised {summarize_exception(error)}", location, error) from error
        try:
            if not self._wraps_builtin:
                return sanitize_output(output, history, plans.shape[:3])
            _check_values(output, history)
        except PluginError as error:
            raise self._create_error(str(error), history.describe_scene(getattr(error, "scene_index", 0))) from None
        return output

    def _find_failing_scene(self, history: History, plans: FloatArray) -> str:
        """Describe the first scene of `history` on which the model raises under `plans`, or else the whole batch."""
        if len(history) <= 1:
            return history.describe_scene(0)
        for scene_index in range(len(history)):
            try:
                self._call_model(
                    history.take(slice(scene_index, scene_index + 1)), plans[scene_index : scene_index + 1]
                )
            except Exception, SystemExit:
                return history.describe_scene(scene_index)
        return f"{history.describe_scene(0)}, in a batch of {len(history)}; try a smaller --batch-size"


def wrap_with_validation(model: WorldModel) -> ValidatedModel:
    """Return `model` as a `ValidatedModel`, never wrapped twice."""
    return model if isinstance(model, ValidatedModel) else ValidatedModel(model)


def iterate_user_models(model: WorldModel) -> Iterator[ValidatedModel]:
    """Yield each model inside `model` that is not built in, with the validation that wraps it."""
    if isinstance(model, ValidatedModel) and not has_builtin_class(model.model):
        yield model
    elif isinstance(model, ValidatedModel) or (has_builtin_class(model) and isinstance(model, CompositeModel)):
        for submodel in model.submodels:
            yield from iterate_user_models(submodel)
    elif not has_builtin_class(model):
        yield ValidatedModel(model)


def count_past_ticks(model: WorldModel, history_steps: int) -> int:
    """Return the length of the `TickRecord` that `model` needs, in a run whose history has `history_steps` states."""
    rates = (user_model.rate for user_model in iterate_user_models(model))
    return max((rate.count_past_ticks(history_steps) for rate in rates if rate), default=0)
