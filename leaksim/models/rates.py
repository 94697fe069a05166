"""Resampling between the 0.5 s steps of a decision and the rate that a model declares."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from leaksim.errors import PluginError
from leaksim.plans import Plans
from leaksim.portable.frames import interpolate_poses, wrap_angle
from leaksim.portable.history import History, TickRecord
from leaksim.portable.prediction import ModelOutput, Prediction, to_prediction
from leaksim.units import DECISION_DT_S, SIM_DT_S, TICKS_PER_DECISION, BoolArray, FloatArray, IntArray

DT_RANGE_S = (0.02, 1.0)
"""A longer step would leave no predicted state at or before 1 s, where β is read."""
MAX_HISTORY_DURATION_S = 20.0
_INDEX_DECIMALS = 6
"""A fractional index is rounded to this, so that a time on the source's grid reads one state and not two."""


@dataclass(frozen=True)
class ModelRate:
    """The time `dt_s` between a model's states, and its `history_steps`; None covers the run's `--history`."""

    dt_s: float
    history_steps: int | None

    @property
    def is_on_decision_grid(self) -> bool:
        """Whether each of the model's states coincides with a decision."""
        return round(self.dt_s / DECISION_DT_S, _INDEX_DECIMALS).is_integer()

    def count_history_steps(self, default_steps: int) -> int:
        """Return the length of the model's history in a run whose history has `default_steps` states."""
        covering_steps = math.floor(round((default_steps - 1) * DECISION_DT_S / self.dt_s, _INDEX_DECIMALS)) + 1
        return self.history_steps or max(covering_steps, 2)

    def count_past_ticks(self, default_steps: int) -> int:
        """Return the length of the `TickRecord` that the model needs; 0 if `default_steps` states suffice."""
        duration_s = (self.count_history_steps(default_steps) - 1) * self.dt_s
        if self.is_on_decision_grid and duration_s < default_steps * DECISION_DT_S - SIM_DT_S:
            return 0
        return math.ceil(round(duration_s / SIM_DT_S, _INDEX_DECIMALS)) + 1


def read_declared_rate(model: object, name: str) -> ModelRate | None:
    """Return the rate of `model`, or None if it declares none. Raises `PluginError`, with `name`, if it is invalid."""
    dt_s, history_steps = (getattr(model, attribute, None) for attribute in ("dt_s", "history_steps"))
    if dt_s is None and history_steps is None:
        return None
    dt_s = DECISION_DT_S if dt_s is None else dt_s
    if isinstance(dt_s, bool) or not (isinstance(dt_s, Real) and DT_RANGE_S[0] <= float(dt_s) <= DT_RANGE_S[1]):
        raise PluginError(f"model {name}: dt_s must be {DT_RANGE_S[0]:g} to {DT_RANGE_S[1]:g} seconds, not {dt_s!r}")
    dt_s = float(f"{dt_s:.7g}") if isinstance(dt_s, np.float32) else float(dt_s)
    max_steps = math.floor(round(MAX_HISTORY_DURATION_S / dt_s, _INDEX_DECIMALS)) + 1
    if history_steps is not None and not (isinstance(history_steps, Integral) and 2 <= int(history_steps) <= max_steps):
        raise PluginError(
            f"model {name}: history_steps must be an integer from 2 to {max_steps} at dt_s = {dt_s:g}, "
            f"not {history_steps!r}"
        )
    return ModelRate(dt_s, None if history_steps is None else int(history_steps))


def _split_indices(indices: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the integers below and above the fractional `indices`, and the fraction between them."""
    indices = indices.round(_INDEX_DECIMALS)
    return np.floor(indices).astype(np.int64), np.ceil(indices).astype(np.int64), indices % 1


def _sample_poses(poses: FloatArray, valid: BoolArray, indices: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Interpolate `poses` [..., L, 3] and `valid` [..., L] at the fractional `indices` [H]; invalid if negative."""
    lower, upper, fractions = _split_indices(np.maximum(indices, 0.0))
    is_recorded = indices.round(_INDEX_DECIMALS) >= 0
    is_valid = valid[..., lower] & valid[..., upper] & is_recorded
    sampled = interpolate_poses(poses[..., lower, :], poses[..., upper, :], fractions * is_valid)
    return sampled * is_recorded[:, None], is_valid


def _select_source(history: History, rate: ModelRate) -> tuple[TickRecord, float]:
    """Return the states of `history` from which to resample to `rate`, and the time between them in s."""
    record = history.tick_record
    if record and not rate.is_on_decision_grid:
        return record, SIM_DT_S
    source = TickRecord(history.ego, history.agents, history.valid, history.signal_stop_points, history.signal_states)
    if record:  # the newest states are those that every model at this rate receives
        older_ticks = np.arange(record.ego.shape[1] - 1, -1, -TICKS_PER_DECISION)[::-1]
        signal_states, older_ticks = record.signal_states[..., older_ticks], older_ticks[: -history.ego.shape[1]]
        source = TickRecord(
            np.concatenate([record.ego[:, older_ticks], history.ego], axis=1),
            np.concatenate([record.agents[:, :, older_ticks], history.agents], axis=2),
            np.concatenate([record.valid[:, :, older_ticks], history.valid], axis=2),
            record.signal_stop_points,
            signal_states,
        )
    return source, DECISION_DT_S


def _extrapolate_ego_backward(poses: FloatArray, valid: BoolArray) -> FloatArray:
    """Return `poses` [B, H, 3] with the states before the first of `valid` [B, H] at constant velocity."""
    scene_indices, first_steps = np.arange(len(poses)), valid.argmax(axis=1)
    first_poses = poses[scene_indices, first_steps]
    displacements = (poses[scene_indices, np.minimum(first_steps + 1, poses.shape[1] - 1)] - first_poses) * (1, 1, 0)
    elapsed_steps = np.arange(poses.shape[1]) - first_steps[:, None]
    return np.where(valid[..., None], poses, first_poses[:, None] + elapsed_steps[..., None] * displacements[:, None])


def resample_history(history: History, rate: ModelRate) -> History:
    """Return `history` at `rate`. Without a `tick_record`, its own states are interpolated."""
    source, source_dt_s = _select_source(history, rate)
    steps = np.arange(1 - source.ego.shape[1], 1)
    model_steps = np.arange(1 - rate.count_history_steps(history.ego.shape[1]), 1)
    indices = len(steps) - 1 + model_steps * rate.dt_s / source_dt_s
    has_begun = history.time[:, None] + steps * source_dt_s > -SIM_DT_S / 2
    agents, valid = _sample_poses(source.agents, source.valid, indices)
    signal_indices, _, _ = _split_indices(indices)
    return history.replace(
        ego=_extrapolate_ego_backward(*_sample_poses(source.ego, has_begun, indices)),
        agents=agents,
        valid=valid,
        wanted=history.wanted & valid[:, :, -1],
        signal_stop_points=source.signal_stop_points,
        signal_states=source.signal_states[..., np.maximum(signal_indices, 0)] * (signal_indices >= 0),
        dt_s=rate.dt_s,
        tick_record=None,
    )


def resample_plans(history: History, poses: FloatArray, dt_s: float) -> FloatArray:
    """Return the plans `poses` [B, P, T, 3] from `history` every `dt_s`, as the ego would execute them.

    The result covers the same horizon. A last state beyond the horizon continues at the plan's final speed.
    """
    if dt_s == DECISION_DT_S:
        return poses
    horizon = poses.shape[2]
    times_s = dt_s * np.arange(1, math.ceil(round(horizon * DECISION_DT_S / dt_s, _INDEX_DECIMALS)) + 1)
    return Plans.from_poses(history, poses).sample(history, times_s).poses(history)


def _compute_interpolation_weights(indices: FloatArray, state_count: int) -> FloatArray:
    """Return the weights [S, `state_count`] that interpolate states at the fractional `indices` [S].

    Each row fits a parabola to the next state and the two before it. A line would overstate β, because the effect of
    an acceleration is quadratic in time.
    """
    indices, node_count = indices.round(_INDEX_DECIMALS), min(state_count, 3)
    first_nodes = np.clip(np.ceil(indices).astype(np.int64) + 1 - node_count, 0, state_count - node_count)
    weights = np.zeros((len(indices), state_count))
    for node in range(node_count):
        factors = [(indices - first_nodes - other) / (node - other) for other in range(node_count) if other != node]
        weights[np.arange(len(indices)), first_nodes + node] = np.prod(factors, axis=0)
    return weights


def resample_output(output: ModelOutput, history: History, model_history: History, horizon: int) -> ModelOutput:
    """Return `output`, predicted from `model_history`, at the `horizon` decision steps after `history`.

    An agent that the model has not observed yet stays where it is.
    """
    prediction = to_prediction(output)
    indices = np.arange(1, horizon + 1) * DECISION_DT_S / model_history.dt_s
    weights = _compute_interpolation_weights(indices, prediction.positions.shape[4] + 1)
    is_unobserved = (history.valid[:, :, -1] & ~model_history.valid[:, :, -1])[:, None, None, :, None, None]

    def sample_columns(values: FloatArray, columns: slice, is_angle: bool = False) -> FloatArray:
        initial_values = model_history.agents[:, None, None, :, -1:, columns]
        if is_angle:
            values = initial_values + np.unwrap(wrap_angle(values - initial_values), axis=-2)
        column_weights = np.kron(weights[:, 1:].T, np.eye(values.shape[-1]))  # one product for all trajectories
        sampled = values.reshape(-1, len(column_weights)) @ column_weights
        sampled = sampled.reshape(*values.shape[:4], horizon, values.shape[-1])
        sampled += weights[:, :1] * initial_values
        np.copyto(sampled, history.agents[:, None, None, :, -1:, columns], where=is_unobserved)
        return sampled

    positions = sample_columns(prediction.positions, slice(2))
    if not isinstance(output, Prediction):
        return positions[:, :, 0]
    if output.headings is None:
        return Prediction(positions, output.probabilities)
    headings = sample_columns(output.headings[..., None], slice(2, 3), is_angle=True)[..., 0]
    return Prediction(positions, output.probabilities, headings)
