"""Several scenarios as the source of one environment."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.options import to_list
from leaksim.runs.config import ALL_SCENARIOS, MultiSourceConfig
from leaksim.scenes import SceneBatch, Source, open_source
from leaksim.scenes.scenarios.source import Scenario
from leaksim.storage import compute_hash
from leaksim.units import IntArray

type ScenariosLike = str | PathLike[str] | Source | Sequence[str | PathLike[str] | Source]


class ScenarioMixture:
    """Builds the scene `<scenario>/<scene>` of any of `scenarios`, which have distinct names.

    Every scene is padded to the largest scenario, so that any episode can replace any other in place.
    """

    is_simulated = True

    def __init__(self, scenarios: Sequence[Scenario]) -> None:
        self.scenarios = tuple(scenarios)
        self._index_by_name = {scenario.name: index for index, scenario in enumerate(scenarios)}
        self.name = ", ".join(self._index_by_name)
        self.identity = compute_hash(self.name, *(scenario.identity for scenario in scenarios))
        examples = [scenario.build(scenario.names("train", 1)) for scenario in scenarios]
        self._unpadded_sizes = [(scenes.agent_params.shape[1], scenes.tick_values.shape[1]) for scenes in examples]
        self.examples = SceneBatch.concatenate(examples)
        """One padded scene of each scenario."""
        self._generators = [scenario.create_generator() for scenario in scenarios]

    def __reduce__(self) -> tuple[Any, ...]:
        return ScenarioMixture, (self.scenarios,)

    def find_scenario_indices(self, names: Sequence[str]) -> IntArray:
        """Return the index in `scenarios` of the scenario of each scene in `names`."""
        scenario_names = [name.rpartition("/")[0] for name in names]
        for name, scenario_name in zip(names, scenario_names, strict=True):
            if not scenario_name:
                raise InputError(f"scene {name!r} must begin with its scenario, as in {self.scenarios[0].name}/{name}")
            if scenario_name not in self._index_by_name:
                raise create_unknown_name_error("scenario", scenario_name, self._index_by_name)
        return np.array([self._index_by_name[name] for name in scenario_names])

    def build(self, names: Sequence[str]) -> SceneBatch:
        """Build the scenes `names`. Apart from its name and padding, each is the scene that its scenario builds."""
        scenes = self.examples.take(self.find_scenario_indices(names))
        self.overwrite_scenes(scenes, range(len(names)), names)
        return scenes

    def overwrite_scenes(self, scenes: SceneBatch, rows: Sequence[int], names: Sequence[str]) -> None:
        """Replace the `rows` of `scenes`, which `build` returned, with the scenes `names`."""
        for row, name, index in zip(rows, names, self.find_scenario_indices(names).tolist(), strict=True):
            for field_name, examples in vars(self.examples).items():
                getattr(scenes, field_name)[row] = examples[index]
            agent_count, value_count = self._unpadded_sizes[index]
            unpadded_scenes = replace(
                scenes,
                agent_params=scenes.agent_params[:, :agent_count],
                tick_values=scenes.tick_values[:, :value_count],
            )
            scene_name = name.rpartition("/")[2]
            self.scenarios[index].overwrite_scenes(self._generators[index], unpadded_scenes, [row], [scene_name])
            scenes.names[row] = name


type EnvSource = Source | ScenarioMixture


def open_scenarios(scenario: ScenariosLike) -> EnvSource:
    """Open `scenario`, the environments' setting: one scenario, or a mixture for a list or for `all`."""
    if not (isinstance(scenario, list | tuple) or scenario == ALL_SCENARIOS):
        return open_source(scenario)  # type: ignore[arg-type]
    values = to_list(scenario)
    if not (values and all(isinstance(value, str | PathLike | Scenario) for value in values)):
        raise InputError(f"scenario must list one or more built-in names or TOML files, not {scenario!r}")
    return ScenarioMixture(list(MultiSourceConfig(values).open_sources().values()))  # type: ignore[arg-type]


def list_sources(source: EnvSource) -> tuple[Source, ...]:
    """Return the scenarios of `source` if it is a mixture, or else `source` alone."""
    return source.scenarios if isinstance(source, ScenarioMixture) else (source,)
