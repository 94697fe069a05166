"""The sequence of episodes in a session, and the playlist of a scenario or log that is simulated on demand."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.models.requests import to_plugin_arguments
from leaksim.models.spec import ModelSpec
from leaksim.planning import load_planner
from leaksim.rollout import RolloutConfig
from leaksim.scenes import Source
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.episode import ControlMode, ViewerEpisode
from leaksim.viewer.model_factory import ModelFactory, load_configured_dose_models


@dataclass(frozen=True)
class Playlist:
    """`episode_count` episodes, which `load_episode` loads on demand by index, and whether to plot time series."""

    episode_count: int
    load_episode: Callable[[int], ViewerEpisode]
    has_time_series: bool = True


def _list_scene_names(source: Source, first_scene: str | None) -> list[str]:
    """Return the evaluation scenes of `source`, rotated to start at `first_scene`, a name or an index.

    A name that is not an evaluation scene is prepended.
    """
    scene_names = source.names("val")
    if first_scene is None or first_scene in scene_names:
        first_index = scene_names.index(first_scene) if first_scene else 0
    elif first_scene.isdecimal():
        first_index = int(first_scene)
        scene_names = source.names("val", max(first_index + 1, len(scene_names)))
        if first_index >= len(scene_names):
            raise InputError(
                f"--scene {first_scene} is out of range: {source.name} has {len(scene_names)} scenes, numbered from 0"
            )
    elif source.is_simulated and not re.fullmatch(r"(val|train)-\d{5,6}", first_scene):
        raise create_unknown_name_error("scene", first_scene, scene_names)
    else:
        return [first_scene, *scene_names]
    return scene_names[first_index:] + scene_names[:first_index]


def create_live_playlist(config: ViewerConfig) -> Playlist:
    """Return the scenes of the scenario or log that `config` names, to be driven by its planner and models."""
    if config.arm:
        raise InputError(f"--arm {config.arm} selects episodes of a stored run, and requires RUN_DIR")
    source = config.open_source()
    scene_names = _list_scene_names(source, config.scene)
    traffic_seed, model_seed = config.seed or 0, config.model_seed or 0
    rollout_config = RolloutConfig.create(
        source.config, config.headway, config.history, config.horizon, config.max_risk
    )
    # Reject a scene that cannot be simulated before any network is trained.
    rollout_config.create_simulator(source.build(scene_names[:1], traffic_seed))
    planner = load_planner(config.planner or "sampling", to_plugin_arguments(config.planner_args))
    references = config.create_references(source, config.horizon)
    dose_models = load_configured_dose_models(config, config.model, config.causal, references, model_seed)
    model_factory = ModelFactory(dose_models, references, model_seed, config.continuation or "learned")
    model_specs = [ModelSpec(k=k) for k in config.k or (1.0,)]
    if config.repair:
        model_specs.append(replace(model_specs[0], repair=config.repair))
    for spec in model_specs:  # training progress and errors then appear in the terminal, before the window opens
        model_factory.get_model(spec)

    def load_episode(index: int) -> ViewerEpisode:
        return ViewerEpisode(
            title=f"{source.name} · {scene_names[index]}",
            source=source,
            scene=source.build([scene_names[index]], traffic_seed),
            rollout_config=model_factory.configure_rollout(rollout_config),
            planner=planner,
            model_factory=model_factory,
            initial_modes=tuple(ControlMode(spec) for spec in model_specs),
        )

    return Playlist(len(scene_names), load_episode)
