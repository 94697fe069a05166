"""Selection of a study's scenes, and their division into chunks."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from leaksim.errors import InputError
from leaksim.models import WorldModel
from leaksim.models.sampling import get_draw_count
from leaksim.planning import Planner
from leaksim.rollout import RolloutConfig
from leaksim.rollout.metrics import METRICS_VERSION
from leaksim.runs.config import EpisodeConfig
from leaksim.runs.fingerprints import fingerprint_decision, fingerprint_predictions
from leaksim.scenes import SceneBatch, Source
from leaksim.scenes.sources import Split, limit_batch_size
from leaksim.sim import GroundTruthRollout, History, Simulator
from leaksim.sim.agent_roles import get_lane_mask, get_measured_mask
from leaksim.sim.simulator import compute_min_last_tick
from leaksim.storage import compute_hash
from leaksim.units import DEFAULT_MAX_RISK, TICKS_PER_DECISION, FloatArray, IntArray

DEFAULT_CHUNK_SIZE, BUILTIN_CHUNK_SIZE = 50, 150
"""The number of episodes that are stepped and saved together: by default, and for built-in models in a scenario."""


@dataclass(frozen=True)
class SceneChunk:
    """The `names` of scenes of `source`, which a worker builds with `seed`. `token` is the worker's cache key."""

    source: Source
    names: list[str]
    seed: int
    token: UUID = field(default_factory=uuid4)


class LoadedChunk:
    """A chunk with its scenes, which are shared between jobs and must not be modified."""

    def __init__(self, chunk: SceneChunk, rollout_config: RolloutConfig) -> None:
        self.chunk, self._rollout_config = chunk, rollout_config
        self.scenes = chunk.source.build(chunk.names, chunk.seed)
        self.probe_cache: dict[tuple[int, Hashable], tuple[WorldModel, FloatArray]] = {}
        """Predictions by a model's `id` and a probe's key. The model is referenced so that its `id` stays unique."""

    def create_simulator(self) -> Simulator:
        """Return a new simulator at the scenes' first decision."""
        return self._rollout_config.create_simulator(self.scenes)

    @cached_property
    def logged_frames(self) -> list[tuple[History, GroundTruthRollout, IntArray]]:
        """The history, logged future and active episode indices at each second of the logged drive."""
        simulator = self.create_simulator()
        frames: list[tuple[History, GroundTruthRollout, IntArray]] = []
        for history, logged in simulator.iterate_logged_frames():
            if frames and len(history) == len(frames[-1][0]):  # the same episodes share one copy of their routes
                history = replace(history, route=frames[-1][0].route)
            frames.append((history, logged, simulator.get_active_episode_indices()))
        return frames


class ChunkLoader:
    """Loads chunks and caches the last one, because consecutive jobs evaluate different arms on the same chunk."""

    def __init__(self, rollout_config: RolloutConfig) -> None:
        self.rollout_config = rollout_config
        self._cached_chunk: LoadedChunk | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkLoader, (self.rollout_config,)

    def load(self, chunk: SceneChunk) -> LoadedChunk:
        """Return `chunk` with its scenes built."""
        if self._cached_chunk is None or self._cached_chunk.chunk.token != chunk.token:
            self._cached_chunk = LoadedChunk(chunk, self.rollout_config)
        return self._cached_chunk


class SceneSelection:
    """The scenes that a study runs on.

    Args:
        source: the scenario or log.
        rollout_config: the rollout settings. Scenes too short for them are excluded, with a note.
        episodes: the number of scenes, by default the source's default.
        seed: the seed of the traffic.
        chunk_size: the number of episodes per chunk, by default `DEFAULT_CHUNK_SIZE` or fewer if they are large.
        split: the split to select from.
    """

    def __init__(
        self,
        source: Source,
        rollout_config: RolloutConfig,
        episodes: int | None,
        seed: int,
        chunk_size: int | None = None,
        split: Split = "val",
    ) -> None:
        if chunk_size is not None and chunk_size < 1:
            raise InputError(f"--chunk must be at least 1 episode, not {chunk_size}")
        self.source, self.rollout_config, self.seed = source, rollout_config, int(seed)
        self._is_chunk_size_fixed = chunk_size is not None or not source.is_simulated
        self.names, self.notes = source.names(split, episodes), list[str]()
        min_last_tick = compute_min_last_tick(
            source.config.takeover_time_s, rollout_config.history, rollout_config.horizon
        )
        usable_names = [name for name in self.names if source.get_last_tick(name) >= min_last_tick]
        if usable_names and (excluded_count := len(self.names) - len(usable_names)):
            self.notes.append(f"scenes excluded as too short for this history and horizon: {excluded_count}")
            self.names = usable_names
        self.chunk_size = chunk_size or limit_batch_size(source, self.names, DEFAULT_CHUNK_SIZE)

    def use_builtin_chunk_size(self) -> None:
        """Use larger chunks, unless a size was given. Call it if only built-in models run."""
        if not self._is_chunk_size_fixed:
            self.chunk_size = limit_batch_size(self.source, self.names, BUILTIN_CHUNK_SIZE)

    def support_models(self, *models: WorldModel) -> None:
        """Record as much of the past as each of `models` needs."""
        self.rollout_config = self.rollout_config.support_models(*models)

    def split_into_chunks(self) -> list[SceneChunk]:
        """Return the scenes in chunks of `chunk_size`."""
        name_groups = [
            self.names[start_index : start_index + self.chunk_size]
            for start_index in range(0, len(self.names), self.chunk_size)
        ]
        return [SceneChunk(self.source.create_subset(names), names, self.seed) for names in name_groups]

    def build_protocol_entries(self) -> dict[str, Any]:
        """Return the protocol entries of the selection."""
        return {
            "episodes": len(self.names),
            "scene_names": compute_hash(self.names),
            "seed": self.seed,
            "metrics": METRICS_VERSION,
            "chunk": self.chunk_size,
            "history": self.rollout_config.history,
            "horizon": self.rollout_config.horizon,
        }

    @cached_property
    def sample_scenes(self) -> SceneBatch:
        """The first `DEFAULT_CHUNK_SIZE` scenes, which are shared and must not be modified."""
        names = self.names[:DEFAULT_CHUNK_SIZE]
        return self.source.build(names[: limit_batch_size(self.source, names, len(names))], self.seed)

    def create_sample_simulator(self) -> Simulator:
        """Return a new simulator of `sample_scenes`, at their first decision."""
        return self.rollout_config.create_simulator(self.sample_scenes)

    @cached_property
    def _densest_scenes(self) -> SceneBatch:
        history = self.create_sample_simulator().history()
        is_measured = get_measured_mask(history)
        is_in_lane = is_measured & get_lane_mask(history)
        return self.sample_scenes.take(np.lexsort((-is_measured.sum(axis=1), -is_in_lane.sum(axis=1)))[:2])

    def fingerprint_model(self, model: WorldModel) -> dict[str, Any]:
        """Return a fingerprint of the predictions of `model` for fixed inputs, which detects changed weights.

        For an averaged sampler it also contains the number of `draws`.
        """
        simulator = self.rollout_config.support_models(model).create_simulator(self._densest_scenes)
        fingerprint: dict[str, Any] = {"probe": fingerprint_predictions(model, simulator, (-3.0, 0.0, 2.0))}
        return fingerprint | {"draws": draw_count} if (draw_count := get_draw_count(model)) > 1 else fingerprint

    def fingerprint_planner(self, planner: Planner) -> dict[str, Any]:
        """Return a fingerprint of the candidates and choices of `planner` under the constant-velocity model."""
        simulator = self.rollout_config.create_simulator(self._densest_scenes)
        return {"probe": fingerprint_decision(planner, simulator, self.rollout_config)}

    def estimate_decision_count(self) -> int:
        """Return the approximate number of decisions in one pass over all scenes."""
        simulator = self.create_sample_simulator()
        tick_counts = simulator.state.episodes["end_tick"] - simulator.first_decision_tick
        return round(tick_counts.mean() / TICKS_PER_DECISION * len(self.names))

    def measure_seconds_per_scene(self, function: Callable[[Simulator], object]) -> float:
        """Return the time that `function` takes per scene: on one scene, or on a chunk if one takes under 0.2 s."""
        for scene_count in (1, min(self.chunk_size, len(self.sample_scenes))):
            simulator = self.rollout_config.create_simulator(self.sample_scenes.take(slice(scene_count)))
            for _ in range(2):  # the first call may include compilation or loading
                start_time_s = time.perf_counter()
                function(simulator)
                if (duration_s := time.perf_counter() - start_time_s) >= 5:
                    break
            if duration_s > 0.2:
                break
        return duration_s / scene_count


def select_scenes(
    source: Source, config: EpisodeConfig, headway: float | None = None, max_risk: float = DEFAULT_MAX_RISK
) -> SceneSelection:
    """Return the evaluation scenes of `source` that `config` selects, for a planner's `headway` and `max_risk`."""
    rollout_config = RolloutConfig.create(source.config, headway, config.history, config.horizon, max_risk)
    return SceneSelection(source, rollout_config, config.episodes, config.seed, config.chunk)
