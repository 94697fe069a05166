"""`Simulator`: a batch of episodes that advance in lock step, with their histories and ground-truth rollouts."""

import operator
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.errors import InputError
from leaksim.plans import Plans
from leaksim.portable.history import History, TickRecord
from leaksim.scenes.batch import SceneBatch, concatenate_padded
from leaksim.sim.engine import PackedSceneArrays, PackedStateArrays, reset_episodes, step_episodes
from leaksim.sim.ground_truth import GroundTruthRollout
from leaksim.sim.queries import assign_agent_slots, rollout_plans, write_history_arrays, write_rollout_masks
from leaksim.sim.state import AGENT_STATE_DTYPE, EPISODE_STATE_DTYPE, TICK_METRICS_DTYPE, SimulatorState
from leaksim.sim.upsampling import MIN_RECORDED_TICKS, extrapolate_unobserved_ticks
from leaksim.units import (
    DECISION_DT_S,
    DEFAULT_HISTORY_STEPS,
    DEFAULT_HORIZON_STEPS,
    SIM_DT_S,
    TICKS_PER_DECISION,
    BoolArray,
    FloatArray,
    IntArray,
    RecordArray,
)

MAX_SEQUENCE_STEPS = 40
"""Maximum number of states in a history or a plan."""
_ZERO_AGENT_STATES = np.zeros(1, AGENT_STATE_DTYPE)
_TICK_HASH_MULTIPLIER = 2654435761
"""Knuth's multiplicative hash constant, which mixes the tick into `History.seed`."""


def check_sequence_lengths(history: int, horizon: int) -> None:
    """Raise `InputError` if `history` or `horizon`, both numbers of states, is out of range."""
    for name, state_count, minimum in (("history", history, 2), ("horizon", horizon, 1)):
        if not minimum <= state_count <= MAX_SEQUENCE_STEPS:
            raise InputError(f"{name} must be {minimum} to {MAX_SEQUENCE_STEPS} states, not {state_count}")


def compute_first_decision_tick(takeover: float, history: int) -> int:
    """Return the first decision tick at or after `takeover` s with a complete `history`, a number of states."""
    return max(round(takeover / DECISION_DT_S), history - 1) * TICKS_PER_DECISION


def compute_min_last_tick(takeover: float, history: int, horizon: int) -> int:
    """Return the last tick of the shortest scene that allows one decision at `takeover` s.

    `history` and `horizon` are the numbers of past and future states that the decision needs.
    """
    return compute_first_decision_tick(takeover, history) + (horizon + 1) * TICKS_PER_DECISION


def _pad_to_fit(array: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    """Return `array`, padded if necessary so that each axis after the first is at least as long as in `other`."""
    if all(map(operator.le, other.shape[1:], array.shape[1:], strict=True)):
        return array
    return concatenate_padded([array, np.empty((0, *other.shape[1:]), array.dtype)])


def _get_padded_sizes(scenes: SceneBatch) -> tuple[int, ...]:
    return (
        scenes.tracks.shape[1],
        scenes.tick_values.shape[1],
        scenes.path_points.shape[1],
        *scenes.signal_states.shape[1:],
    )


def _view_records_as_bytes(array: NDArray[Any]) -> NDArray[Any]:
    """View a structured `array` as bytes, which NumPy copies many times faster. Return other arrays unchanged."""
    return array.view(np.uint8) if array.dtype.names else array


class Simulator:
    """A batch of B episodes. The logged driver controls each ego until the first decision.

    Methods that take `episode_indices` operate on the episodes at those indices, by default the active ones.

    Args:
        scenes: one scene for each episode.
        takeover: the time of the first decision in s. It is delayed if the history is not complete by then.
        history: the number of states in a `History`.
        horizon: the maximum number of steps in a plan. An episode ends this many steps before its scene, so that every
            decision has a complete ground-truth rollout.
        past_ticks: the number of ticks in `History.tick_record`, or 0 for no record.
    """

    def __init__(
        self,
        scenes: SceneBatch,
        takeover: float,
        history: int = DEFAULT_HISTORY_STEPS,
        horizon: int = DEFAULT_HORIZON_STEPS,
        past_ticks: int = 0,
    ) -> None:
        check_sequence_lengths(history, horizon)
        self.scenes = scenes
        self.history_steps, self.horizon = history, horizon
        self.first_decision_tick = compute_first_decision_tick(takeover, history)
        is_too_short = ~self.is_long_enough(scenes, takeover, history, horizon)
        if is_too_short.any():
            raise InputError(
                f"scene {scenes.names[is_too_short.argmax()]} is too short for one decision at "
                f"{self.first_decision_tick * SIM_DT_S:g} s with a horizon of {horizon * DECISION_DT_S:g} s"
            )
        self.reset_recording(past_ticks)

    def reset_recording(self, past_ticks: int) -> None:
        """Reset every episode to its first decision, and from then on record `past_ticks`, as in the constructor."""
        min_tick_count = max(MIN_RECORDED_TICKS, (self.history_steps - 1) * TICKS_PER_DECISION + 1)
        self.past_ticks = past_ticks and max(past_ticks, min_tick_count)
        episode_count, agent_count = self.scenes.agent_params.shape
        self.state = SimulatorState(
            np.zeros(episode_count, EPISODE_STATE_DTYPE),
            np.empty((episode_count, agent_count), AGENT_STATE_DTYPE),
            np.zeros((episode_count, self.past_ticks or self.history_steps, agent_count, 4)),
        )
        self.state.episodes["pose_interval_ticks"] = 1 if past_ticks else TICKS_PER_DECISION
        self.rewind(self.first_decision_tick)

    def rewind(self, tick: int, episode_indices: IntArray | None = None) -> None:
        """Reset the episodes at `episode_indices`, by default all, and run the logged driver up to `tick`.

        `history` and the at-fault classification require `tick` to be a multiple of `TICKS_PER_DECISION`.
        """
        if not 0 <= tick <= self.first_decision_tick:
            raise InputError(f"tick must be 0 to the first decision tick, {self.first_decision_tick}, not {tick}")
        self._reset_episodes(np.arange(len(self.scenes)) if episode_indices is None else episode_indices, tick)

    def _reset_episodes(self, episode_indices: IntArray, tick: int) -> None:
        self.state.episodes["road_end_station"][episode_indices] = self.scenes.road_end_stations[episode_indices]
        reset_episodes(self.state_arrays, self.scene_arrays, episode_indices, tick, self.horizon, _ZERO_AGENT_STATES)

    def restart(self, episode_indices: IntArray, scenes: SceneBatch) -> None:
        """Replace the episodes at `episode_indices` with new episodes of `scenes`, which must satisfy `is_long_enough`.

        This modifies the arrays of `self.scenes` in place.
        """
        if _get_padded_sizes(scenes) != _get_padded_sizes(self.scenes):
            self._grow_buffers(scenes)
            scenes = SceneBatch.concatenate([scenes, self.scenes.take(slice(0))])  # pads `scenes` to the same shape
        for destination, source in zip(vars(self.scenes).values(), vars(scenes).values(), strict=True):
            _view_records_as_bytes(destination)[episode_indices] = _view_records_as_bytes(source)
        self.reload_scenes(episode_indices)

    def reload_scenes(self, episode_indices: IntArray, first_ticks: IntArray | None = None) -> None:
        """Start new episodes at `episode_indices`, after those rows of `self.scenes` have been overwritten.

        `first_ticks` gives each its own first decision, at or after `first_decision_tick`.
        """
        if first_ticks is None:
            self._reset_episodes(episode_indices, self.first_decision_tick)
        else:
            for tick in set(first_ticks.tolist()):
                self._reset_episodes(episode_indices[first_ticks == tick], tick)
        self.clear_scene_caches()

    def create_view(self, scenes: SceneBatch, state: SimulatorState) -> Simulator:
        """Return a simulator with the settings of this one, which uses `scenes` and `state` without copying them."""
        view = copy(self)
        view.scenes, view.state = scenes, state
        view.clear_scene_caches()
        return view

    def clear_scene_caches(self) -> None:
        """Discard the values that were derived from `self.scenes`, after a change to it."""
        for cached_name in ("routes", "_parked_mask"):
            vars(self).pop(cached_name, None)

    def _grow_buffers(self, scenes: SceneBatch) -> None:
        """Pad `self.scenes` and `self.state` along the axes that are too short for `scenes`."""
        previous_agent_count = self.scenes.agent_params.shape[1]
        self.scenes = SceneBatch(*map(_pad_to_fit, vars(self.scenes).values(), vars(scenes).values(), strict=True))
        agent_states = _pad_to_fit(self.state.agent_states, scenes.agent_params)
        agent_count = agent_states.shape[1]
        agent_states["sorted_index"][:, previous_agent_count:] = np.arange(previous_agent_count, agent_count)
        pose_history = _pad_to_fit(self.state.pose_history, np.empty((0, 0, agent_count, 0)))
        self.state = SimulatorState(self.state.episodes, agent_states, pose_history)

    @staticmethod
    def is_long_enough(scenes: SceneBatch, takeover: float, history: int, horizon: int) -> BoolArray:
        """Return the mask [B] of `scenes` that allow one decision with this `takeover`, `history` and `horizon`."""
        return scenes.agent_params["last_tick"][:, 0] >= compute_min_last_tick(takeover, history, horizon)

    @property
    def state_arrays(self) -> PackedStateArrays:
        """The state, as a kernel argument."""
        return self.state.episodes, self.state.agent_states, self.state.pose_history

    @property
    def scene_arrays(self) -> PackedSceneArrays:
        """The scenes, as a kernel argument."""
        return self.scenes.agent_params, self.scenes.tick_values, self.scenes.path_points

    @cached_property
    def routes(self) -> FloatArray:
        """The egos' routes [B, K, 6]."""
        return self.scenes.get_routes()

    @cached_property
    def _parked_mask(self) -> BoolArray:
        return self.scenes.compute_parked_mask()

    def get_active_episode_indices(self) -> IntArray:
        """Return the indices of the episodes that have not ended."""
        return np.flatnonzero(~self.state.episodes["is_done"])

    def _resolve_episode_indices(self, episode_indices: IntArray | None) -> IntArray:
        """Return `episode_indices` as bounds-checked, non-negative indices, or the active ones if it is None."""
        return (
            self.get_active_episode_indices()
            if episode_indices is None
            else np.arange(len(self.scenes))[episode_indices]
        )

    def get_agent_indices(self, episode_indices: IntArray) -> IntArray:
        """Return the index [B, N] of the agent in each slot of a `History` of `episode_indices`; 0 in unused slots."""
        agent_indices = np.zeros((len(episode_indices), self.state.agent_states.shape[1]), dtype=np.int64)
        slot_count = assign_agent_slots(self.state.agent_states, episode_indices, agent_indices)
        return agent_indices[:, :slot_count].copy()

    def _read_poses(
        self, episode_indices: IntArray, agent_indices: IntArray, step_count: int, step_ticks: int
    ) -> tuple[FloatArray, FloatArray, BoolArray, FloatArray]:
        """Return the fields `ego`, `agents`, `valid` and `size`, with `step_count` states `step_ticks` apart."""
        outputs = (
            np.empty((len(episode_indices), step_count, 3)),
            np.zeros((*agent_indices.shape, step_count, 3)),
            np.zeros((*agent_indices.shape, step_count), dtype=bool),
            np.zeros((*agent_indices.shape, 2)),
        )
        agent_params = self.scenes.agent_params
        write_history_arrays(self.state_arrays, agent_params, episode_indices, agent_indices, step_ticks, outputs)
        return outputs

    def _read_tick_record(self, episode_indices: IntArray, agent_indices: IntArray, ticks: IntArray) -> TickRecord:
        """Return the record of the agents `agent_indices` [B, N] in `episode_indices`, which are at `ticks` [B]."""
        ego_poses, agent_poses, valid, _ = self._read_poses(episode_indices, agent_indices, self.past_ticks, 1)
        if self.scenes.observation_ages.size:
            agents = episode_indices[:, None], agent_indices
            value_indices = self.scenes.agent_params["tick_origin"][agents] + ticks[:, None]
            is_replayed = (agent_indices > 0) & ~self.state.agent_states["deviates_from_log"][agents]
            ages = self.scenes.observation_ages[episode_indices[:, None], value_indices] * is_replayed
            extrapolate_unobserved_ticks(agent_poses, valid, ages)
        signals = self._get_observed_signals(episode_indices, ticks, self.past_ticks, 1)
        return TickRecord(ego_poses, agent_poses, valid, *signals)

    def history(self, episode_indices: IntArray | None = None) -> History:
        """Return the current `History` of the episodes at `episode_indices`: all that a model may observe."""
        episode_indices = self._resolve_episode_indices(episode_indices)
        agent_indices = self.get_agent_indices(episode_indices)
        agent_params, spacing = self.scenes.agent_params, (self.history_steps, TICKS_PER_DECISION)
        ego_poses, agent_poses, valid, sizes = self._read_poses(episode_indices, agent_indices, *spacing)
        ticks = self.state.episodes["tick"][episode_indices]
        steps = ticks // TICKS_PER_DECISION
        entry_indices = (ticks if self.past_ticks else steps) % self.state.pose_history.shape[1]
        ego_states = self.state.agent_states[:, 0]
        is_slot_used = agent_indices > 0
        signal_stop_points, signal_states = self._get_observed_signals(episode_indices, ticks, *spacing)
        return History(
            route=self.routes[episode_indices],
            pose=self.state.pose_history[episode_indices, entry_indices, 0, :3],
            station=ego_states["station"][episode_indices],
            offset=ego_states["offset"][episode_indices],
            speed=ego_states["speed"][episode_indices],
            ego=ego_poses,
            agents=agent_poses,
            valid=valid,
            size=sizes,
            ego_size=np.column_stack(
                [agent_params["length"][episode_indices, 0], agent_params["width"][episode_indices, 0]]
            ),
            scenes=self.scenes.names[episode_indices],
            time=steps * DECISION_DT_S,
            tracks=np.where(is_slot_used, self.scenes.tracks[episode_indices[:, None], agent_indices], ""),
            seed=(self.scenes.seeds[episode_indices] + ticks * _TICK_HASH_MULTIPLIER) % 2**32,
            wanted=is_slot_used,
            agent_types=agent_params["agent_type"][episode_indices[:, None], agent_indices].astype(np.int64),
            locations=self.scenes.locations[episode_indices],
            maps=self.scenes.maps[episode_indices],
            signal_stop_points=signal_stop_points,
            signal_states=signal_states,
            tick_record=self._read_tick_record(episode_indices, agent_indices, ticks) if self.past_ticks else None,
        )

    def _get_observed_signals(
        self, episode_indices: IntArray, ticks: IntArray, step_count: int, step_ticks: int
    ) -> tuple[FloatArray, IntArray]:
        """Return `History.signal_stop_points` and `History.signal_states` for `episode_indices` at `ticks` [B].

        There are `step_count` states, `step_ticks` apart.
        """
        signal_count = self.scenes.signals.shape[1]
        if not signal_count:
            return np.empty((len(episode_indices), 0, 4)), np.empty((len(episode_indices), 0, step_count), np.uint8)
        past_ticks = ticks[:, None, None] + step_ticks * np.arange(1 - step_count, 1)
        has_begun = past_ticks >= 0
        past_ticks = np.clip(past_ticks, 0, self.scenes.signal_states.shape[2] - 1)  # a longer scene has no signals
        states = self.scenes.signal_states[episode_indices[:, None, None], np.arange(signal_count)[:, None], past_ticks]
        states *= has_begun
        is_observed = states.any(axis=2)
        # Observed signals come first and the rest are cut, so that no signal is revealed before the log shows it.
        indices = np.argsort(~is_observed, axis=1, kind="stable")[:, : is_observed.sum(axis=1).max(initial=0), None]
        stop_points = np.where(is_observed[..., None], self.scenes.signals[episode_indices], (0.0, 0.0, 0.0, np.inf))
        return np.take_along_axis(stop_points, indices, axis=1), np.take_along_axis(states, indices, axis=1)

    def true_futures(self, plans: Plans | None = None, episode_indices: IntArray | None = None) -> GroundTruthRollout:
        """Simulate each of `plans` [B, P, T] on a copy of the episodes at `episode_indices`; return the ground truth.

        If `plans` is None, the logged driver controls the ego, and its trajectory is the result's only plan.
        """
        episode_indices = self._resolve_episode_indices(episode_indices)
        use_logged_driver = plans is None
        if plans is None:
            plans = Plans(*np.zeros((2, len(episode_indices), 1, self.horizon)))
        else:
            self._check_plans(plans, episode_indices)
        state, scenes = self.state_arrays, self.scene_arrays
        agent_indices = self.get_agent_indices(episode_indices)
        slot_count = agent_indices.shape[1]
        _, plan_count, step_count = plans.progress.shape
        poses = np.zeros((len(episode_indices), plan_count, slot_count, step_count, 3))
        scratch = np.empty(1, EPISODE_STATE_DTYPE), np.empty(self.state.agent_states.shape[1], AGENT_STATE_DTYPE)
        plan_arrays = plans.progress, plans.offset
        rollout_plans(state, scenes, episode_indices, agent_indices, use_logged_driver, plan_arrays, scratch, poses)
        valid = np.zeros((len(episode_indices), slot_count, step_count), dtype=bool)
        is_interpolated = np.zeros((len(episode_indices), slot_count + 1), dtype=bool)
        write_rollout_masks(
            state,
            self.scenes.agent_params,
            self.scenes.is_interpolated,
            episode_indices,
            agent_indices,
            self.history_steps,
            valid,
            is_interpolated,
        )
        return GroundTruthRollout(
            plans,
            poses,
            valid,
            is_interpolated=is_interpolated[:, :-1] | is_interpolated[:, -1:],
            is_ego_interpolated=is_interpolated[:, -1],
            is_parked=self._parked_mask[episode_indices[:, None], agent_indices] & (agent_indices > 0),
        )

    def step(self, plans: Plans | None = None) -> RecordArray:
        """Execute the first step of `plans` [B, 1, T] in the active episodes. None uses the logged driver.

        Return their metrics [B, TICKS_PER_DECISION], of `TICK_METRICS_DTYPE`.
        """
        episode_indices = self.get_active_episode_indices()
        commands = np.zeros((len(episode_indices), 2))
        if plans is not None:
            self._check_plans(plans, episode_indices)
            if plans.progress.shape[1] != 1:
                raise InputError(f"plans must contain 1 plan per episode for a step, not {plans.progress.shape[1]}")
            commands[:, 0], commands[:, 1] = plans.progress[:, 0, 0], plans.offset[:, 0, 0]
        return self._execute_commands(episode_indices, plans is None, commands)

    def replay_step(self, executed_steps: FloatArray) -> RecordArray:
        """`step` by the progress and offset `executed_steps` [B, 2] of a trace, which are NaN for the logged driver."""
        episode_indices = self.get_active_episode_indices()
        commands = executed_steps.take(episode_indices, axis=0)
        return self._execute_commands(episode_indices, bool(np.isnan(commands).any()), commands)

    def _execute_commands(
        self, episode_indices: IntArray, use_logged_driver: bool, commands: FloatArray
    ) -> RecordArray:
        tick_metrics = np.zeros((len(episode_indices), TICKS_PER_DECISION), TICK_METRICS_DTYPE)
        step_episodes(self.state_arrays, self.scene_arrays, episode_indices, use_logged_driver, commands, tick_metrics)
        return tick_metrics

    def run_logged_driver(self, step_counts: IntArray) -> None:
        """Advance each episode by `step_counts` [B] steps of the logged driver, or until it is done."""
        episode_indices = np.arange(len(self.scenes)).repeat(step_counts)  # one episode at a time stays in the cache
        self._execute_commands(episode_indices, True, np.empty((len(episode_indices), 2)))

    def _check_plans(self, plans: Plans, episode_indices: IntArray) -> None:
        episode_count, _, step_count = plans.progress.shape
        if episode_count != len(episode_indices) or not 1 <= step_count <= self.horizon:
            raise InputError(
                f"plans must be [{len(episode_indices)}, P, up to {self.horizon} steps], "
                f"not {list(plans.progress.shape)}"
            )
        plans.check_values()

    def iterate_logged_frames(self, interval_s: float = 1.0) -> Iterator[tuple[History, GroundTruthRollout]]:
        """Run the logged driver to the end, yielding the history and its logged future every `interval_s` seconds."""
        step_index = 0
        while len(self.get_active_episode_indices()):
            if step_index % max(round(interval_s / DECISION_DT_S), 1) == 0:
                yield self.history(), self.true_futures()
            self.step()
            step_index += 1
