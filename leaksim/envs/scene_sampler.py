"""Selection of the scenes on which an environment starts its episodes."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from leaksim.envs.scenario_mixture import EnvSource, ScenarioMixture, list_sources
from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes import SceneBatch, Source, open_source
from leaksim.scenes.cache import SceneCache
from leaksim.scenes.scenarios.generator import EpisodeGenerator
from leaksim.scenes.scenarios.source import SAMPLED_SCENE_PREFIX, Scenario
from leaksim.sim import Simulator
from leaksim.sim.simulator import compute_first_decision_tick
from leaksim.units import DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS, FloatArray, IntArray


class EpisodeSettings(NamedTuple):
    """The settings that B episodes take from their scenarios or log."""

    source_indices: IntArray
    """[B] into the result of `list_sources`."""
    first_ticks: IntArray
    """[B] the tick of the first decision."""
    offset_ranges_m: FloatArray
    """[B, 2] the ego's minimum and maximum offset."""

    def take(self, rows: IntArray | slice) -> EpisodeSettings:
        """Return the settings at `rows`."""
        return EpisodeSettings._make(array[rows] for array in self)


def open_replay_source(data: Any, settings: dict[str, Any]) -> Source:
    """Open the driving log `data` with the `LogOptions` fields in `settings`, which are removed from that dict."""
    if data is None:
        raise InputError('leaksim/Replay-v0 requires a driving log, as in data="tracks.csv"')
    log_options = {field.name: settings.pop(field.name) for field in fields(LogOptions) if field.name in settings}
    return open_source(data=data, options=LogOptions(**log_options))


class SceneSampler:
    """Samples new episodes of a scenario or a mixture, or samples uniformly from the selected scenes of a log."""

    def __init__(self, source: EnvSource, history_steps: int, horizon_steps: int) -> None:
        self._source = source
        self._history_steps = history_steps
        self._horizon_steps = horizon_steps
        configs = [member.config for member in list_sources(source)]
        self._takeover_times_s = [config.takeover_time_s for config in configs]
        self.source_settings = EpisodeSettings(
            np.arange(len(configs)),
            np.array([compute_first_decision_tick(time_s, history_steps) for time_s in self._takeover_times_s]),
            np.array([config.offsets for config in configs], float),
        )
        self._generator: EpisodeGenerator | None = None
        self._name_prefixes = [SAMPLED_SCENE_PREFIX]
        self._log_scene_names: list[str] = []
        self._scene_builder: EnvSource | SceneCache = source
        if isinstance(source, ScenarioMixture):
            self._name_prefixes = [f"{scenario.name}/{SAMPLED_SCENE_PREFIX}" for scenario in source.scenarios]
            for index, scenario in enumerate(source.scenarios):
                if not self._are_long_enough(source.examples.take([index]), scenario.config.takeover_time_s):
                    raise self._create_length_error(f"scenario {scenario.name}")
        elif not source.is_simulated:
            self._scene_builder, self._log_scene_names = SceneCache(source), source.names("val")
        # Every log scene is long enough for the default history and horizon.
        if history_steps > DEFAULT_HISTORY_STEPS or horizon_steps > DEFAULT_HORIZON_STEPS:
            self._log_scene_names = [
                name for name in self._log_scene_names if self._are_long_enough(self._build_scenes([name]))
            ]
            if not (self._log_scene_names or source.is_simulated):
                raise self._create_length_error(f"every scene of {source.name}")

    def create_simulator(self, scenes: SceneBatch, past_ticks: int) -> Simulator:
        """Create a simulator of `scenes` at the earliest takeover time of any source, which records `past_ticks`."""
        return Simulator(scenes, min(self._takeover_times_s), self._history_steps, self._horizon_steps, past_ticks)

    def get_settings(self, scene_names: Any) -> EpisodeSettings:
        """Return the settings of the episodes on `scene_names` [B]."""
        if isinstance(self._source, ScenarioMixture):
            return self.source_settings.take(self._source.find_scenario_indices(scene_names))
        return self.source_settings.take(np.zeros(len(scene_names), np.int64))

    def sample_scenes(self, rngs: Sequence[np.random.Generator]) -> SceneBatch:
        """Sample one scene with each generator in `rngs`."""
        if scene_names := self._log_scene_names:
            return self._build_scenes([scene_names[rng.integers(len(scene_names))] for rng in rngs])
        return self._build_scenes(self._sample_episode_names(rngs))

    def restart_episodes(
        self, simulator: Simulator, episode_indices: IntArray, rngs: Sequence[np.random.Generator]
    ) -> None:
        """Restart `simulator` at `episode_indices` on `sample_scenes(rngs)`. A scenario writes them in place.

        A mixture only writes the scenes, and its caller starts each episode at its own first tick.
        """
        if isinstance(self._source, ScenarioMixture):
            self._source.overwrite_scenes(simulator.scenes, episode_indices.tolist(), self._sample_episode_names(rngs))
        elif isinstance(self._source, Scenario):
            self._generator = self._generator or self._source.create_generator()
            names = self._sample_episode_names(rngs)
            self._source.overwrite_scenes(self._generator, simulator.scenes, episode_indices.tolist(), names)
            simulator.reload_scenes(episode_indices)
        else:
            simulator.restart(episode_indices, self.sample_scenes(rngs))

    def build_named_scenes(self, scene: str | Sequence[str], scene_count: int) -> SceneBatch:
        """Build `scene_count` scenes. `scene` is one name for all of them, or a sequence of `scene_count` names."""
        scene_names = [scene] * scene_count if isinstance(scene, str) else scene
        if np.shape(scene_names) != (scene_count,) or not all(isinstance(name, str) for name in scene_names):
            raise InputError(f"options['scene'] must be a scene name or a list of {scene_count} names, not {scene!r}")
        scenes = self._build_scenes(list(scene_names))
        if not self._are_long_enough(scenes):
            raise self._create_length_error(f"scene {scene}")
        return scenes

    def _sample_episode_names(self, rngs: Sequence[np.random.Generator]) -> list[str]:
        """Return a scene name from each of `rngs`. One 64-bit sample selects both the scenario and the episode."""
        prefixes, samples = self._name_prefixes, [rng.bit_generator.random_raw() for rng in rngs]
        return [f"{prefixes[sample % len(prefixes)]}{sample:016x}" for sample in samples]

    def _create_length_error(self, subject: str) -> InputError:
        return InputError(f"{subject} is too short for history={self._history_steps} and horizon={self._horizon_steps}")

    def _are_long_enough(self, scenes: SceneBatch, takeover_time_s: float | None = None) -> bool:
        takeover_time_s = min(self._takeover_times_s) if takeover_time_s is None else takeover_time_s
        return bool(Simulator.is_long_enough(scenes, takeover_time_s, self._history_steps, self._horizon_steps).all())

    def _build_scenes(self, scene_names: list[str]) -> SceneBatch:
        return self._scene_builder.build(scene_names)
