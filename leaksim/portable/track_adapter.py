"""The adapter for a model that takes a table of past tracks in the world frame."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from leaksim.errors import PluginError
from leaksim.portable.adapters import Adapter
from leaksim.portable.enums import AgentType
from leaksim.portable.frames import transform_from_frame, transform_to_frame, wrap_angle
from leaksim.portable.history import History
from leaksim.portable.prediction import ModelOutput, Prediction, assemble_output, copy_output, to_prediction
from leaksim.units import FloatArray, IntArray

EGO_TRACK = "ego"
_CATEGORIES = np.array([agent_type.name.lower() for agent_type in AgentType], dtype=object)
_CONTEXT_GETTERS: dict[str, Callable[[History, int], Any]] = {
    "vector_map": lambda history, index: history.maps[index] and history.maps[index].vector_map,
    "seed": lambda history, index: int(history.seed[index]),
}
"""The keywords that a function receives if it has a parameter of that name."""


def _differentiate(values: FloatArray, valid: np.ndarray, dt_s: float) -> tuple[FloatArray, np.ndarray]:
    """Return the backward differences per s of `values` [n, H, C] with the mask `valid` [n, H], and their mask.

    A state without a valid predecessor takes its successor's difference, or else zero.
    """
    is_known = np.zeros_like(valid)
    is_known[:, 1:] = valid[:, 1:] & valid[:, :-1]
    rates = np.where(is_known[..., None], np.diff(values, axis=1, prepend=0.0) / dt_s, 0.0)
    rates[:, :-1] = np.where(is_known[:, :-1, None], rates[:, :-1], rates[:, 1:])
    return rates, is_known


def _build_track_columns(history: History) -> tuple[dict[str, np.ndarray], IntArray]:
    """Return the columns of the table for the egos and present agents of `history`, and each scene's offset [B + 1]."""

    def prepend_egos(ego_values: Any, agent_values: np.ndarray) -> np.ndarray:
        values = np.empty((len(history), 1 + agent_values.shape[1], *agent_values.shape[2:]), agent_values.dtype)
        values[:, 0], values[:, 1:] = ego_values, agent_values
        return values[is_present]

    is_present = np.column_stack([np.ones(len(history), bool), history.valid[:, :, -1]])
    scene_indices = np.nonzero(is_present)[0]
    poses = transform_from_frame(prepend_egos(history.ego, history.agents), history.pose[scene_indices])
    valid = prepend_egos(history.ego_valid, history.valid)
    velocities, has_velocity = _differentiate(poses[..., :2], valid, history.dt_s)
    accelerations, _ = _differentiate(velocities, has_velocity, history.dt_s)
    yaw_rates, _ = _differentiate(np.unwrap(poses[..., 2:], axis=1), valid, history.dt_s)
    track_indices, steps = np.nonzero(valid)
    row_scenes, sizes = scene_indices[track_indices], prepend_egos(history.ego_size, history.size)[track_indices]
    states = np.concatenate([poses, velocities, accelerations, yaw_rates], axis=-1)[valid]
    columns = {
        "scene": history.scenes[row_scenes],
        "track": prepend_egos(EGO_TRACK, history.tracks)[track_indices],
        "time": np.round(history.time[row_scenes] + (steps + 1 - valid.shape[1]) * history.dt_s, 6) + 0.0,
        "step": steps,
        **dict(zip(("x", "y", "heading", "vx", "vy", "ax", "ay", "yaw_rate"), states.T)),
        "length": sizes[:, 0],
        "width": sizes[:, 1],
        "category": _CATEGORIES[prepend_egos(AgentType.VEHICLE, history.agent_types)[track_indices]],
        "location": history.locations[row_scenes],
    }
    return columns, np.searchsorted(row_scenes, np.arange(len(history) + 1))


class FromTracks(Adapter):
    """A world model from a function of one scene's past tracks and a plan, both in the world frame.

    Args:
        function: maps `(tracks, plan)` to a mapping from each track's name to its future: positions [T, 2] in m, or
            `Prediction(positions [K, T, 2], probabilities [K], headings [K, T])`. `tracks` has a row for each track
            and past state, with the ego's first; docs/adapters.md lists its columns. `plan` is [T, 3]. If the function
            has a parameter `vector_map` or `seed`, it receives the scene's vector map or None, or its seed.
        own_inputs: whether the function fetches its own inputs; see `WorldModel`.
        dt_s: the time between its states, by default 0.5 s.
        history_steps: the number of states that it receives.
        batch_plans: whether it takes all plans of a scene at once, [P, T, 3], and returns futures with a first axis P.
        joint: whether mode k of every track belongs to one future of the scene. By default modes are marginal.
        fill_missing: whether a track that it omits keeps its velocity. By default that is an error.
        as_frame: whether `tracks` is a pandas DataFrame. Otherwise it is a NumPy structured array.
    """

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        own_inputs: bool = False,
        *,
        dt_s: float | None = None,
        history_steps: int | None = None,
        batch_plans: bool = False,
        joint: bool = False,
        fill_missing: bool = False,
        as_frame: bool = True,
    ) -> None:
        super().__init__(function, dt_s, history_steps)
        self.function, self.own_inputs = function, own_inputs
        self.batch_plans, self.joint, self.fill_missing, self.as_frame = batch_plans, joint, fill_missing, as_frame
        self._context_names = [name for name in _CONTEXT_GETTERS if name in inspect.signature(function).parameters]

    def _create_table(self, columns: dict[str, np.ndarray]) -> Any:
        if self.as_frame:
            return importlib.import_module("pandas").DataFrame(columns)
        return np.rec.fromarrays(list(columns.values()), names=list(columns)).view(np.ndarray)

    def _convert_future(self, track: str, future: Any, plans_shape: tuple[int, ...]) -> ModelOutput:
        """Validate the `future` of `track` for plans of `plans_shape` (P, T), and add the axes B, P and N to it."""
        output, plan_shape = copy_output(future), plans_shape[:1] if self.batch_plans else ()
        has_modes = isinstance(output, Prediction)
        arrays: Any = vars(output).values() if has_modes else (output, None, None)
        positions, probabilities, headings = arrays
        mode_shape = (*plan_shape, *positions.shape[len(plan_shape) :][:has_modes])
        for name, array, shape in (
            ("positions", positions, (*mode_shape, plans_shape[1], 2)),
            ("probabilities", probabilities, mode_shape),
            ("headings", headings, (*mode_shape, plans_shape[1])),
        ):
            if array is not None and (array.shape != shape or not array.size):
                axis = "P, " if self.batch_plans else ""
                raise PluginError(
                    f"returned {name} of shape {array.shape} for track {track}; return [{axis}T, 2], or a Prediction "
                    f"of [{axis}K, T, 2] and [{axis}K], with T = {plans_shape[1]}"
                )
        if not has_modes:
            return positions.reshape(1, plans_shape[0], 1, -1, 2)
        shape = 1, plans_shape[0], mode_shape[-1], 1
        return Prediction(
            positions.reshape(*shape, -1, 2),
            np.full(shape, 1 / shape[2]) if probabilities is None else probabilities.reshape(shape),
            None if headings is None else headings.reshape(*shape, -1),
        )

    def _assemble_scene(
        self, futures: Any, history: History, slots: IntArray, plans_shape: tuple[int, ...]
    ) -> ModelOutput:
        """Return `futures` as one output, for the `slots` of the one-scene `history` and plans of `plans_shape`."""
        if not isinstance(futures, Mapping):
            raise PluginError(f"must return a mapping from track names to futures, not {type(futures).__name__}")
        tracks = history.tracks[0, slots].tolist()
        for track in futures.keys() - {EGO_TRACK, *tracks}:
            raise PluginError(f"returned a future for {track!r}, which is not a value of the column track")
        plain_shape = (*(plans_shape[:1] if self.batch_plans else ()), plans_shape[1], 2)
        arrays = [futures.get(track) for track in tracks]
        if all(
            type(array) is np.ndarray and array.shape == plain_shape and array.dtype.kind == "f" for array in arrays
        ):
            return np.array(arrays, float).reshape(1, len(tracks), *plans_shape, 2).swapaxes(1, 2)  # 10 times as fast
        output_by_index, missing_indices = {}, []
        for index, track in enumerate(tracks):
            if track in futures:
                output_by_index[index] = self._convert_future(track, futures[track], plans_shape)
            elif self.fill_missing or not history.wanted[0, slots[index]]:
                missing_indices.append(index)
            else:
                raise PluginError(f"returned no future for track {track}; fill_missing=True keeps its velocity")
        parts: list[tuple[slice, slice, Any, ModelOutput]] = [
            (slice(None), slice(None), slice(index, index + 1), output) for index, output in output_by_index.items()
        ]
        if missing_indices:
            has_headings = any(to_prediction(output).headings is not None for output in output_by_index.values())
            extrapolated = _extrapolate_tracks(history, slots[missing_indices], plans_shape[1], has_headings)
            parts.append((slice(None), slice(None), np.array(missing_indices), extrapolated))
        output = assemble_output((1, plans_shape[0], len(slots), plans_shape[1]), parts)
        if not (self.joint and isinstance(output, Prediction)):
            return output
        weights = [part.weights for *_, part in parts if isinstance(part, Prediction) and part.mode_count > 1]
        if any(other.shape != weights[0].shape or not np.allclose(other, weights[0]) for other in weights[1:]):
            raise PluginError("returned different probabilities for two tracks, although joint=True")
        return Prediction(output.positions, weights[0][..., 0] if weights else None, output.headings)

    def predict(self, history: History, plans: FloatArray) -> Any:
        world_plans, parts = transform_from_frame(plans, history.pose), []
        _, plan_count, step_count, _ = plans.shape
        plan_slices = [slice(None)] if self.batch_plans else [slice(index, index + 1) for index in range(plan_count)]
        columns, row_offsets = _build_track_columns(history)
        batch_table = self._create_table(columns)
        for scene_index in np.flatnonzero(history.valid[:, :, -1].any(axis=1)).tolist():
            scene_slice, slots = slice(scene_index, scene_index + 1), np.flatnonzero(history.valid[scene_index, :, -1])
            table = batch_table[row_offsets[scene_index] : row_offsets[scene_index + 1]]
            table, scene = table.reset_index(drop=True) if self.as_frame else table, history.take(scene_slice)
            context = {name: _CONTEXT_GETTERS[name](history, scene_index) for name in self._context_names}
            for plan_slice in plan_slices:
                scene_plans = world_plans[scene_index, plan_slice].copy()
                futures = self.function(table.copy(), scene_plans if self.batch_plans else scene_plans[0], **context)
                with self.locate_errors(history, scene_index):
                    output = self._assemble_scene(futures, scene, slots, scene_plans.shape[:2])
                parts.append((scene_slice, plan_slice, slots, output))
        world_output = assemble_output((len(history), plan_count, history.valid.shape[1], step_count), parts)
        return _transform_to_ego_frame(world_output, history)


def _extrapolate_tracks(history: History, slots: IntArray, step_count: int, has_headings: bool) -> ModelOutput:
    """Return `step_count` world states at constant velocity for the `slots` of the one-scene `history`, with P = 1."""
    times_s = history.dt_s * np.arange(1, step_count + 1)[:, None]
    poses = history.agents[:, slots, -1:].repeat(step_count, axis=2)
    poses[..., :2] += history.velocity()[:, slots, None] * times_s
    poses = transform_from_frame(poses, history.pose)[:, None]
    return Prediction(poses[:, None, ..., :2], None, poses[:, None, ..., 2]) if has_headings else poses[..., :2]


def _transform_to_ego_frame(output: ModelOutput, history: History) -> ModelOutput:
    """Transform `output` from the world frame to the ego frames of `history`. Empty slots become zero."""
    prediction, is_present = to_prediction(output), history.valid[:, None, None, :, -1, None]
    positions = transform_to_frame(prediction.positions, history.pose) * is_present[..., None]
    if not isinstance(output, Prediction):
        return positions[:, :, 0]
    ego_headings = history.pose[:, 2, None, None, None, None]
    headings = None if output.headings is None else wrap_angle(output.headings - ego_headings) * is_present
    return Prediction(positions, output.probabilities, headings)
