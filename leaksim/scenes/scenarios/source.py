"""The `Source` implementation for scenario files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.scenes.batch import AGENT_PARAMS_DTYPE, Behavior, SceneBatch
from leaksim.scenes.scenarios.compiler import compile_scenario
from leaksim.scenes.scenarios.generator import EpisodeGenerator
from leaksim.scenes.scenarios.road_map import build_road_map
from leaksim.scenes.scenarios.schema import ScenarioSpec
from leaksim.scenes.sources import SceneConfig, Split
from leaksim.storage import compute_hash
from leaksim.units import FloatArray

SAMPLED_SCENE_PREFIX = "sampled-"
"""Starts the name of an episode that an environment samples. Such episodes use the faster, counter-based generator."""
_DEFAULT_EPISODES_BY_SPLIT = {"train": 1200, "val": 150}
_MAX_EPISODES_PER_SPLIT = 1_000_000
_MAX_SCENARIO_FILE_BYTES = 1_000_000
_OVERLAP_CHECK_EPISODES = 64
"""The number of initial states that are sampled at load time to detect overlapping vehicles."""
_BUILTIN_DIRECTORY = next(
    filter(Path.is_dir, (parent / "scenarios" for parent in Path(__file__).resolve().parents[2:4]))
)
"""The built-in scenario files: inside the package in a wheel, and beside it in a clone, installed or not."""


def list_builtin_scenarios() -> list[str]:
    """Return the sorted names of the scenarios that ship with leaksim."""
    return sorted(path.stem for path in _BUILTIN_DIRECTORY.glob("*.toml"))


def open_scenario(scenario: str | PathLike[str] = "paper") -> Scenario:
    """Load `scenario`, which is the name of a built-in scenario or the path of a TOML file."""
    if isinstance(scenario, str) and scenario in list_builtin_scenarios():
        return Scenario((_BUILTIN_DIRECTORY / f"{scenario}.toml").read_text("utf-8"), scenario)
    path = Path(scenario)
    if not path.suffix and not path.is_file():
        raise create_unknown_name_error("scenario", str(scenario), list_builtin_scenarios())
    try:
        if (size_bytes := path.stat().st_size) > _MAX_SCENARIO_FILE_BYTES:
            raise InputError(
                f"{path}: {size_bytes:,} bytes exceed the scenario file limit of {_MAX_SCENARIO_FILE_BYTES:,}"
            )
        return Scenario(path.read_text("utf-8-sig"), path.stem, str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: invalid UTF-8 at byte {error.start}; save the TOML file as UTF-8") from error


def _parse_spec(text: str) -> ScenarioSpec:
    try:
        return msgspec.toml.decode(text, type=ScenarioSpec)
    except RecursionError:
        raise InputError("an array, table or dotted key is nested too deeply") from None
    except msgspec.DecodeError:
        raise
    except ValueError as error:  # an integer with too many digits. The rest of the message is advice for programmers
        raise InputError(f"invalid number: {str(error).partition(';')[0]}") from None


class Scenario:
    """A `Source` that generates episodes from a scenario file.

    Args:
        text: the TOML text of the file.
        name: the short name for tables.
        origin: the file path that prefixes error messages, by default `name`.
        scene_names: the evaluation scenes, by default the first ones of the split `val`.
    """

    is_simulated = has_true_reactions = has_train_scenes = True
    training_window_interval_s = 1.0
    rear_axle = None
    notes: tuple[str, ...] = ()

    def __init__(
        self, text: str, name: str = "scenario", origin: str | None = None, scene_names: Sequence[str] = ()
    ) -> None:
        self.text = text
        self.name = name
        self._origin = origin or name
        self._scene_names = list(dict.fromkeys(scene_names))
        for scene_name in self._scene_names:
            if not re.fullmatch(r"val-[1-9]?[0-9]{5}", scene_name):
                raise InputError(f"--scenes: unknown scene {scene_name!r}; those of {name} are val-00000 to val-999999")
        with self._prefix_errors_with_origin():
            self.spec = _parse_spec(text)
            self._compiled = compile_scenario(self.spec)
            generator = EpisodeGenerator(self._compiled, initial_state_only=True)
            for seed in range(_OVERLAP_CHECK_EPISODES):
                generator.write_episode(seed, False, np.empty_like(self._compiled.agent_params), np.empty(0))
        planner = self.spec.planner
        self.config = SceneConfig(
            takeover_time_s=planner.takeover_time_s,
            headway=planner.headway_s,
            has_reactive_agents=bool((self._compiled.agent_params["behavior"][1:] == Behavior.IDM).any()),
            offsets=planner.offset_range_m,
            max_lateral_deviation_m=planner.max_lateral_deviation_m,
        )
        self._track_names = np.array([self._compiled.track_names], dtype=object)
        self._map = LazyMap(partial(build_road_map, self._compiled), compute_hash(text))

    @contextmanager
    def _prefix_errors_with_origin(self) -> Iterator[None]:
        try:
            yield
        except (InputError, msgspec.DecodeError) as error:
            message = str(error).replace("`$.", "`")  # msgspec writes keys as JSONPath
            raise InputError(f"{self._origin}: {message}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scenario, (self.text, self.name, self._origin, self._scene_names)

    def select_scenes(self, scene_names: Sequence[str]) -> Scenario:
        """Return this scenario with `scene_names` as its evaluation scenes."""
        return Scenario(self.text, self.name, self._origin, scene_names)

    @cached_property
    def training_hash(self) -> str:
        """The hash of the compiled scenario and the takeover time, which identifies trained weights.

        Comments, formatting, the file name and the other `[planner]` keys do not affect it.
        """
        compiled = self._compiled
        # The shipped weights and stored runs of scenarios with only vehicles have a hash without the agent types.
        omitted_fields = (
            ("tick_origin",) if compiled.agent_params["agent_type"].any() else ("tick_origin", "agent_type")
        )
        agent_params = compiled.agent_params[
            [name for name in AGENT_PARAMS_DTYPE.fields or () if name not in omitted_fields]
        ].tolist()
        path_points = np.round(compiled.path_points, 6) + 0.0  # adding 0.0 converts -0.0 to 0.0
        arrays = (compiled.generator_params, compiled.flows, compiled.sampling_rules, path_points)
        return compute_hash(
            compiled.track_names, agent_params, self.config.takeover_time_s, *(array.tobytes() for array in arrays)
        )

    @property
    def identity(self) -> str:
        config = self.config
        config_text = (  # stored runs contain the hash of exactly this text
            f"Setting(takeover={config.takeover_time_s}, headway={config.headway}, "
            f"reactive={config.has_reactive_agents}, offsets={config.offsets}, sway={config.max_lateral_deviation_m})"
        )
        return compute_hash(self.training_hash, config_text.encode())

    def names(self, split: Split, episodes: int | None = None) -> list[str]:
        count = _DEFAULT_EPISODES_BY_SPLIT[split] if episodes is None else episodes
        if not 1 <= count <= _MAX_EPISODES_PER_SPLIT:
            raise InputError(f"episodes must be between 1 and {_MAX_EPISODES_PER_SPLIT:,}, not {count}")
        if split == "val" and self._scene_names:
            return self._scene_names[:episodes]
        return [f"{split}-{index:05d}" for index in range(count)]

    def build(self, names: Sequence[str], seed: int = 0) -> SceneBatch:
        """Generate an episode for each of the arbitrary `names`, seeded by the hash of `seed` and its name."""
        agent_count = len(self._compiled.track_names)
        value_count = agent_count * self._compiled.tick_count
        scenes = SceneBatch(
            names=np.empty(len(names), object),
            seeds=np.empty(len(names), np.int64),
            tracks=self._track_names.repeat(len(names), axis=0),
            agent_params=np.zeros((len(names), agent_count), AGENT_PARAMS_DTYPE),
            tick_values=np.empty((len(names), value_count)),
            is_interpolated=np.zeros((len(names), value_count), dtype=bool),
            observation_ages=np.empty((len(names), 0), np.uint8),
            path_points=self._compiled.path_points[None].repeat(len(names), axis=0),
            road_end_stations=np.full(len(names), np.inf),
            locations=np.full(len(names), "", dtype=object),
            maps=np.full(len(names), self._map, dtype=object),
            signals=np.empty((len(names), 0, 4)),
            signal_states=np.empty((len(names), 0, 0), np.uint8),
        )
        self.overwrite_scenes(self.create_generator(), scenes, range(len(names)), names, seed)
        return scenes

    def create_generator(self) -> EpisodeGenerator:
        """Return a new generator for `overwrite_scenes`."""
        return EpisodeGenerator(self._compiled)

    def overwrite_scenes(
        self, generator: EpisodeGenerator, scenes: SceneBatch, rows: Iterable[int], names: Iterable[str], seed: int = 0
    ) -> None:
        """Replace the `rows` of `scenes`, a batch of this scenario, with the episodes of `build(names, seed)`."""
        with self._prefix_errors_with_origin():
            for row, name in zip(rows, map(str, names), strict=True):
                episode_seed = int(compute_hash(int(seed), name), 16)
                use_counter_rng = name.startswith(SAMPLED_SCENE_PREFIX)
                generator.write_episode(
                    episode_seed, use_counter_rng, scenes.agent_params[row], scenes.tick_values[row]
                )
                scenes.names[row], scenes.seeds[row] = name, episode_seed >> 32

    def get_default_episode_count(self, simulated_count: int) -> int:
        return simulated_count

    def estimate_scene_size_bytes(self, name: str) -> int:
        compiled = self._compiled
        tick_bytes = 9 * len(compiled.track_names) * compiled.tick_count  # a float64 and its mask
        return tick_bytes + compiled.path_points.nbytes + compiled.agent_params.nbytes

    def get_last_tick(self, name: str) -> int:
        return self._compiled.tick_count - 1

    def get_map(self, name: str) -> VectorMap:
        return self._map.vector_map

    def get_key_frames(self, name: str) -> tuple[FloatArray, tuple[str, ...]]:
        return np.empty(0), ()

    def create_subset(self, names: Sequence[str]) -> Scenario:
        return self

    def to_json_dict(self) -> dict[str, Any]:
        return {"scenario": self.name, "text": self.text}
