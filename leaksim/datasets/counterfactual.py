"""Training windows with counterfactual plans and their ground-truth futures."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from leaksim.datasets.checkpoints import DriveCheckpoints
from leaksim.datasets.collation import Window
from leaksim.errors import InputError, create_unknown_name_error
from leaksim.leakage.effects import get_known_effect_mask
from leaksim.leakage.random_plans import FAMILY_NAMES, sample_plan_parameters
from leaksim.log_options import LogOptions
from leaksim.options import validate_integer
from leaksim.plans import Plans
from leaksim.plans.two_phase import build_two_phase_plans
from leaksim.rollout import RolloutConfig
from leaksim.runs.config import ScenarioLike
from leaksim.scenes import open_source
from leaksim.scenes.cache import SceneCache
from leaksim.scenes.sources import Split, limit_batch_size
from leaksim.sim import History, Simulator
from leaksim.sim.simulator import compute_min_last_tick
from leaksim.storage import write_atomically
from leaksim.units import DECISION_DT_S, DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS, TICKS_PER_DECISION, IntArray

MAX_PLAN_COUNT = MAX_AGENT_COUNT = 4096
_PAIRS_PER_FILE = 20_000
_AGENT_AXES = frozendict(agents=1, valid=1, size=1, agent_types=1, is_unaffected=1, futures=2, is_known=2)

type Batch = dict[str, np.ndarray]


def _resize_agent_axes(batch: Batch, agent_count: int) -> Batch:
    """Return `batch` with `agent_count` slots: its nearest agents in their order, and then zeros."""
    distances_m = np.where(batch["valid"][..., -1], np.linalg.norm(batch["agents"][:, :, -1, :2], axis=-1), np.inf)
    slots = np.sort(np.argsort(distances_m, axis=1, kind="stable")[:, :agent_count], axis=1)
    resized = dict(batch)
    for key, axis in _AGENT_AXES.items():
        selected = np.moveaxis(np.moveaxis(batch[key], axis, 1)[np.arange(len(slots))[:, None], slots], 1, axis)
        resized[key] = np.pad(selected, {axis: (0, agent_count - slots.shape[1])})
    return resized


class CounterfactualDataset:
    """A map-style dataset of windows on the logged drive, for `torch.utils.data.DataLoader`.

    An item is a dict of arrays, which docs/training-data.md lists. It is simulated on demand, and depends only on
    `seed` and its index. A sequence of indices gives a batch.

    Args:
        scenario: a scenario, by default `paper`. It excludes `data`.
        data: a driving log.
        options: how to read `data`.
        split: `train`, or `val` for the scenes that studies evaluate. They share no scene and no overlapping clip.
        episodes: the number of scenes, by default 1,200 train or 150 val scenes of a scenario, or all of a log.
        plans: the number of counterfactual plans in a window, after the logged plan.
        families: the names in `PLAN_FAMILIES` from which those are sampled, in rotation.
        every: the time in s between a scene's windows, by default 1 in a scenario and 0.5 in a log.
        history: the number of past states.
        horizon: the number of future steps.
        max_agents: the fixed number of slots, for the nearest agents. By default every agent is kept, and a batch is
            padded to its most crowded window.
        seed: the seed of the plans, and of a scenario's traffic.
        dtype: the type of the floating-point arrays.
    """

    def __init__(
        self,
        scenario: ScenarioLike | None = None,
        data: Any = None,
        options: LogOptions | None = None,
        *,
        split: Split = "train",
        episodes: int | None = None,
        plans: int = 8,
        families: str | Sequence[str] = FAMILY_NAMES,
        every: float | None = None,
        history: int = DEFAULT_HISTORY_STEPS,
        horizon: int = DEFAULT_HORIZON_STEPS,
        max_agents: int | None = None,
        seed: int = 0,
        dtype: DTypeLike = np.float32,
    ) -> None:
        family_names = [families] if isinstance(families, str) else list(families)
        for name in family_names or [""]:
            if name not in FAMILY_NAMES:
                raise create_unknown_name_error("plan family", str(name), FAMILY_NAMES)
        if split not in ("train", "val"):
            raise create_unknown_name_error("split", str(split), ("train", "val"))
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        validate_integer(plans, "plans", 0, MAX_PLAN_COUNT)
        validate_integer(seed, "seed", 0, 2**63 - 1)
        if max_agents is not None:
            validate_integer(max_agents, "max_agents", 1, MAX_AGENT_COUNT)
        self.source = source = open_source(scenario, data, options)
        interval_steps = (source.training_window_interval_s if every is None else every) / DECISION_DT_S
        if not (interval_steps >= 1 and float(interval_steps).is_integer()):
            raise InputError(f"every must be a positive multiple of {DECISION_DT_S:g} s, not {every}")
        self._rollout_config = RolloutConfig.create(source.config, None, history, horizon)
        self._plan_count, self._family_indices = plans, np.array([FAMILY_NAMES.index(name) for name in family_names])
        self._interval_steps = int(interval_steps)
        self._max_agents, self._dtype, self._seed = max_agents, np.dtype(dtype), seed
        self._scene_cache = SceneCache(source, seed)
        self.scene_names = source.names(split, episodes)
        spare_ticks = np.array([source.get_last_tick(name) for name in self.scene_names]) - compute_min_last_tick(
            source.config.takeover_time_s, history, horizon
        )
        self._window_offsets = np.cumulative_sum(
            np.maximum(spare_ticks // TICKS_PER_DECISION // self._interval_steps + 1, 0), include_initial=True
        )
        if not len(self):
            raise InputError(
                f"every {split} scene of {source.name} is too short for one window of history={history} and "
                f"horizon={horizon} steps"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_checkpoints"}

    def __len__(self) -> int:
        return int(self._window_offsets[-1])

    def __getitem__(self, index: ArrayLike) -> dict[str, Any]:
        if np.ndim(index):
            return self._build_batch(self._simulate_windows(index))
        return dict(self.__getitems__(np.reshape(index, 1))[0])

    def __getitems__(self, indices: ArrayLike) -> list[Window]:
        """Return the items at `indices`, with equal shapes. `DataLoader` calls it for each batch."""
        batch = self._build_batch(self._simulate_windows(indices))
        return [Window(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]

    def get_history(self, indices: ArrayLike) -> History:
        """Return the complete `History` of the windows at `indices`, with their maps, signals and track names."""
        simulator = self._simulate_windows(indices)
        return simulator.history(np.arange(len(simulator.scenes)))

    def save(self, directory: str | PathLike[str]) -> None:
        """Write all windows, in order, to the new or empty `directory`, as batches in `.npz` files with no pickles."""
        directory = Path(directory)
        if directory.exists() and not (directory.is_dir() and next(directory.iterdir(), None) is None):
            raise InputError(f"directory {directory} exists and is not empty; pass a new or empty one")
        batch_size = limit_batch_size(self.source, self.scene_names, _PAIRS_PER_FILE // (1 + self._plan_count))
        starts = range(0, len(self), batch_size)
        for file_index, start in enumerate(starts):
            batch = self[range(start, min(start + batch_size, len(self)))]
            with write_atomically(directory / f"{file_index:06d}-of-{len(starts):06d}.npz") as path:
                np.savez(path, allow_pickle=False, **batch | {"scene": batch["scene"].astype(str)})

    @cached_property
    def _checkpoints(self) -> DriveCheckpoints | None:
        """The checkpoints of a scenario whose scenes fit in one batch. A log's scenes are short, and slow to build."""
        source, names = self.source, self.scene_names
        if not source.is_simulated or limit_batch_size(source, names, len(names)) < len(names):
            return None
        return DriveCheckpoints(self._rollout_config.create_simulator(source.build(names, self._seed)))

    def _simulate_windows(self, indices: ArrayLike) -> Simulator:
        """Return a simulator with one episode at each window of `indices`, or at its logged driver's earlier crash."""
        window_indices = np.asarray(indices)
        if window_indices.ndim != 1 or not window_indices.size or window_indices.dtype.kind not in "iu":
            raise InputError(f"an index must be an integer or a non-empty sequence of integers, not {indices!r}")
        if (is_outside := (window_indices < -len(self)) | (window_indices >= len(self))).any():
            raise IndexError(f"index {window_indices[is_outside][0]} is out of range for {len(self):,} windows")
        window_indices = window_indices.astype(np.int64) % len(self)
        scene_indices = np.searchsorted(self._window_offsets, window_indices, side="right") - 1
        step_counts = (window_indices - self._window_offsets[scene_indices]) * self._interval_steps
        if self._checkpoints:
            return self._checkpoints.restore(scene_indices, step_counts)
        scenes = self._scene_cache.build([self.scene_names[index] for index in scene_indices.tolist()])
        simulator = self._rollout_config.create_simulator(scenes)
        simulator.run_logged_driver(step_counts)
        return simulator

    def _sample_plans(self, simulator: Simulator, history: History, rows: IntArray) -> Plans:
        """Sample the counterfactual plans for `history`, the state of the episodes `rows` of `simulator`."""
        task, family_count = self._rollout_config.create_task(simulator, rows), len(self._family_indices)
        # A random first family lets fewer plans than families cover all of them. The low bits of the seed are regular.
        plan_indices = np.arange(self._plan_count)
        families = self._family_indices[(plan_indices + (history.seed[:, None] >> 16)) % family_count]
        streams = plan_indices // family_count
        parameters = np.array([sample_plan_parameters(history, task, stream) for stream in range(streams[-1] + 1)])
        return build_two_phase_plans(history, parameters[streams, rows[:, None], families], task.horizon)

    def _build_batch(self, simulator: Simulator) -> Batch:
        """Return the window at the current state of each episode of `simulator`."""
        rows, source = np.arange(len(simulator.scenes)), self.source
        history, logged = simulator.history(rows), simulator.true_futures(None, rows)
        rollouts = [logged]
        if self._plan_count:
            rollouts.append(simulator.true_futures(self._sample_plans(simulator, history, rows), rows))
        is_usable = ~logged.is_interpolated & (simulator.state.episodes["crash"] == 0)[:, None]
        is_known = np.repeat((logged.valid & is_usable[..., None])[:, None], 1 + self._plan_count, axis=1)
        has_known_effect = get_known_effect_mask(history, logged, source.has_true_reactions, source.is_simulated)
        is_known[:, 1:] &= has_known_effect[:, None, :, None]
        # NumPy copies one coordinate at a time several times faster than `positions`, whose last axis has length 2.
        coordinates = [
            np.concatenate([rollout.poses[..., axis] for rollout in rollouts], axis=1, dtype=self._dtype)
            for axis in range(2)
        ]
        batch = {
            **{name: getattr(history, name).astype(self._dtype) for name in ("ego", "agents", "size", "ego_size")},
            "speed": history.speed.astype(self._dtype),
            "valid": history.valid,
            "agent_types": history.agent_types,
            "plans": Plans.concatenate(*(rollout.plans for rollout in rollouts)).poses(history).astype(self._dtype),
            "futures": np.stack(coordinates, axis=-1),
            "is_known": is_known,
            "is_unaffected": get_known_effect_mask(history, logged),
            "scene": history.scenes,
            "time": history.time.astype(self._dtype),
        }
        return batch if self._max_agents is None else _resize_agent_axes(batch, self._max_agents)
