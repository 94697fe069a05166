"""Scene batches and their two sources: scenario files and driving logs."""

from leaksim.scenes.batch import SceneBatch
from leaksim.scenes.loading import open_source, reopen_source
from leaksim.scenes.scenarios.source import Scenario, list_builtin_scenarios, open_scenario
from leaksim.scenes.sources import SceneConfig, Source

__all__ = [
    "Scenario",
    "SceneBatch",
    "SceneConfig",
    "Source",
    "list_builtin_scenarios",
    "open_scenario",
    "open_source",
    "reopen_source",
]
