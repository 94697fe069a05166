"""The playlist of a stored run: a sweep's episodes, or a leak test's readings."""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

import pandas as pd

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.experiments.decision_recording import CONTEXT_DECISION_OFFSETS
from leaksim.experiments.replays import get_rollout_config, load_stored_episode, locate_episode
from leaksim.experiments.sweep_arms import BASELINE_MODELS, LOGGED_DRIVER, add_model_prefix, list_stored_arms
from leaksim.experiments.worst_episodes import describe_event, find_worst_event, rank_episodes, select_episode_events
from leaksim.log_options import LogOptions
from leaksim.models import References, WorldModel
from leaksim.models.protocol import get_display_name
from leaksim.models.registry import BUILTIN_MODELS, is_reference_model
from leaksim.models.requests import split_names, to_plugin_arguments
from leaksim.models.spec import ModelSpec, format_label
from leaksim.planning import Planner, load_planner
from leaksim.planning.sampling import SAMPLER_FACTORIES
from leaksim.runs.multi_scenario import split_by_scenario
from leaksim.runs.protocol import are_fingerprints_equal
from leaksim.runs.run_directory import Run, open_run
from leaksim.runs.selection import SceneSelection
from leaksim.runs.stored_decisions import StoredDecision, format_decision_name, load_stored_decision
from leaksim.units import DECISION_DT_S, DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS, DEFAULT_MAX_RISK
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.episode import ControlMode, ViewerEpisode
from leaksim.viewer.events import ViewerEvent, to_event_index
from leaksim.viewer.model_factory import ModelFactory, load_configured_dose_models
from leaksim.viewer.playlists import Playlist
from leaksim.viewer.row_filters import filter_rows
lazy from leaksim.viewer.leak_replay import create_reading_playlist

_MAX_STORED_OFFSET_S = DECISION_DT_S * max(map(abs, CONTEXT_DECISION_OFFSETS))
_MODEL_MISMATCH_PREFIX = "MODEL MISMATCH · "
_PLANNER_MISMATCH_SUFFIX = " · default planner's candidates unless stored; pass --planner for the run's"
_LOGGED_DRIVER_MESSAGE = "The logged driver uses no model. Press B to branch with the planner."
_PLUGIN_MESSAGE = (
    "The run stores no prediction at this time. To compute it, pass --model, and --causal if the run had one."
)


def create_replay_playlist(config: ViewerConfig) -> Playlist:
    """Return the episodes or readings that `config` selects from the run in `config.run_directory`, worst first."""
    assert config.run_directory
    run = open_run(config.run_directory)
    if (study := run.info["study"]) not in ("sweep", "leak"):
        raise InputError(f"{config.run_directory} is a {study} run; only a sweep or a leak test can be viewed")
    _reject_protocol_overrides(config, "scenarios" in run.info["protocol"])
    return create_sweep_playlist(config, run) if study == "sweep" else create_reading_playlist(config, run)


def create_sweep_playlist(config: ViewerConfig, run: Run, is_stored_only: bool = False) -> Playlist:
    """Return the episodes that `config` selects from the sweep `run`. With `is_stored_only`, no model is loaded."""
    episodes, run_by_scenario = rank_episodes(run), split_by_scenario(run)
    model_name = next((name for name, _ in split_names(config.model, "--model")), "")
    arms = [arm for part in run_by_scenario.values() for arm in list_stored_arms(part.info["protocol"])]
    if own_arm_names := [arm.name for arm in arms if model_name and arm.dose_model == model_name]:
        episodes = episodes[episodes["arm"].isin(own_arm_names)]
    scene, scene_names = config.scene, list(run.episodes["scene"].unique())
    if scene and scene.isdecimal() and scene not in scene_names and int(scene) < len(scene_names):
        scene = scene_names[int(scene)]
    episodes = filter_rows(
        episodes, scenario=config.scenario, arm=config.arm, model_seed=config.model_seed, scene=scene
    )
    get_loader = cache(lambda scenario: _ReplayLoader(config, run_by_scenario[scenario], is_stored_only))

    def load_episode(index: int) -> ViewerEpisode:
        row = episodes.iloc[index]
        event_number = config.event if index == 0 else None
        return get_loader(row["scenario"]).load_episode(row.to_dict(), f"{index + 1} of {len(episodes)}", event_number)

    return Playlist(len(episodes), load_episode)


def _reject_protocol_overrides(config: ViewerConfig, has_several_scenarios: bool) -> None:
    """Raise `InputError` if `config` sets an option that the run's protocol determines.

    If the run `has_several_scenarios`, `--scenario` is a filter.
    """
    is_set_by_option = {
        "--scenario": config.scenario is not None and not has_several_scenarios,
        "--seed": config.seed is not None,
        "--k": bool(config.k),
        "--repair": config.repair is not None,
        "--headway": config.headway is not None,
        "--network": config.network != "mlp",
        "--max-risk": config.max_risk != DEFAULT_MAX_RISK,
        "--continuation": config.continuation is not None,
        "--history and --horizon": (config.history, config.horizon) != (DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS),
        "the log options of --data": config.options != LogOptions(),
    }
    for option, is_set in is_set_by_option.items():
        if is_set:
            raise InputError(
                f"a replay takes {option} from the run; select episodes with --arm, --model-seed and --scene"
            )


def _is_safe_to_load(model_name: object) -> bool:
    """Return whether loading `model_name`, which comes from a run directory, imports no code and reads no path."""
    return model_name in BUILTIN_MODELS or (
        is_reference_model(model_name) and bool(re.fullmatch(r"lookahead-\d+", str(model_name)))
    )


class _ReplayLoader:
    """Loads the episodes of `run`, which has one scenario.

    Plug-ins are loaded only if `config` names them, never from the run. With `is_stored_only`, no model is loaded.
    """

    def __init__(self, config: ViewerConfig, run: Run, is_stored_only: bool) -> None:
        self._config = config
        self._run = run
        self._is_stored_only = is_stored_only
        self._protocol = run.info["protocol"]
        self._source = run.open_source(config.data)
        self._references = References(
            self._source, self._protocol["horizon"], network=self._protocol.get("network", "mlp"), device=config.device
        )
        arms = list_stored_arms(self._protocol)
        self._arm_by_key = {(arm.name, arm.model_seed): arm for arm in arms}
        self._dose_keys = [(arm.dose_model, arm.model_seed) for arm in arms if arm.spec.k is not None]
        self._get_model_factory = cache(self._create_model_factory)
        self._planner_entries = self._protocol.get("planners") or {"": self._protocol.get("planner", {})}
        self._configured_planners = self._load_configured_planners()

    def _load_configured_planners(self) -> dict[str, Planner]:
        """Return `--planner` under the name of each of the run's planners that it stands for."""
        if not self._config.planner:
            return {}
        ((given_name, spec),) = split_names(self._config.planner, "--planner")
        planner = load_planner(spec, to_plugin_arguments(self._config.planner_args))
        name = given_name or get_display_name(planner)
        if "" in self._planner_entries or name in self._planner_entries:
            return {"" if "" in self._planner_entries else name: planner}
        error = create_unknown_name_error("planner name", name, self._planner_entries)
        raise InputError(f"--planner: {error}; name it as NAME=file.py:Name")

    def _load_planner(self, planner_name: str) -> tuple[Planner, str]:
        """Return the planner `planner_name`, and a title suffix if the default one substitutes for a plug-in."""
        if planner_name in self._configured_planners:
            return self._configured_planners[planner_name], ""
        stored_planner = self._planner_entries.get(planner_name, {})
        if stored_planner.get("name") in SAMPLER_FACTORIES:
            return load_planner(stored_planner["name"], stored_planner["arguments"]), ""
        return load_planner(), _PLANNER_MISMATCH_SUFFIX

    def _get_network_seed(self, model_seed: int | None) -> int:
        """Return the seed of the reference networks for `model_seed`, which for a plug-in is an index."""
        model_seeds = self._protocol.get("model_seeds", [0])
        if model_seed is None:
            return model_seeds[0]
        return model_seed if model_seed in model_seeds else model_seeds[model_seed % len(model_seeds)]

    def _create_model_factory(self, dose_model: str, model_seed: int | None) -> tuple[ModelFactory, str]:
        """Return the factory for `dose_model` and `model_seed`, and a title prefix if its models are not the run's."""
        config = self._config
        network_seed = self._get_network_seed(model_seed)
        # A baseline arm may have no dose of its own. Its branches then use the first one.
        dose_key = (dose_model, model_seed)
        dose_model, dose_seed = dose_key if dose_key in self._dose_keys else self._dose_keys[0]
        model_entries = [
            self._protocol.get("models", {}).get(add_model_prefix(f"{role} {dose_seed}", dose_model), {})
            for role in ("causal", "leaky")
        ]
        causal_name, leaky_name = (entry.get("name") for entry in model_entries)
        is_causal_past_only = causal_name == format_label(leaky_name, "past-only")
        can_load_leaky = config.model or _is_safe_to_load(leaky_name)
        can_load_causal = config.causal or is_causal_past_only or _is_safe_to_load(causal_name)
        if self._is_stored_only or not (can_load_leaky and can_load_causal):
            return ModelFactory(None, self._references, network_seed), ""
        causal_model = config.causal or (None if is_causal_past_only else causal_name)
        dose_models = load_configured_dose_models(
            config, config.model or leaky_name, causal_model, self._references, network_seed
        )
        matches_run = all(
            self._matches_fingerprint(model, entry.get("probe"))
            for model, entry in zip(dose_models, model_entries, strict=True)
        )
        factory = ModelFactory(dose_models, self._references, network_seed, self._protocol["continuation"])
        return factory, "" if matches_run else _MODEL_MISMATCH_PREFIX

    @cached_property
    def _scene_selection(self) -> SceneSelection:
        """The run's scenes, from which its fingerprints were computed."""
        selection = SceneSelection(self._source, get_rollout_config(self._run, self._source), 1, self._protocol["seed"])
        selection.names = list(self._run.get_table("episodes")["scene"].iloc[: self._protocol["episodes"]])
        return selection

    def _matches_fingerprint(self, model: WorldModel, stored_fingerprint: list[float] | None) -> bool:
        if not stored_fingerprint:
            return False
        fingerprint = self._scene_selection.fingerprint_model(model)["probe"]
        return are_fingerprints_equal(fingerprint, stored_fingerprint)

    def load_episode(self, episode_row: Mapping[Any, Any], position: str, event_number: int | None) -> ViewerEpisode:
        """Load `episode_row` of `rank_episodes`, at its worst event or `event_number`, with the title `position`."""
        arm_name = episode_row["arm"]
        model_seed = None if pd.isna(episode_row["model_seed"]) else int(episode_row["model_seed"])
        scene, stored_actions = load_stored_episode(self._run, self._source, arm_name, model_seed, episode_row["scene"])
        arm = self._arm_by_key[arm_name, model_seed]
        model_factory, title_prefix = self._get_model_factory(arm.dose_model, model_seed)
        stored_spec = arm.spec
        is_logged_driver = stored_spec.model == LOGGED_DRIVER
        spec: ModelSpec | None = stored_spec
        if stored_spec.model in BASELINE_MODELS and not self._is_stored_only:
            title_prefix = ""  # a baseline does not depend on the dose's models
        elif is_logged_driver or not model_factory.has_dose_models:
            spec = None
        title_parts = [position, *filter(None, [episode_row["scenario"]]), arm_name]
        if model_seed is not None:
            title_parts.append(f"seed {model_seed}")
        title_parts.append(episode_row["scene"])
        if not (self._run.has_current_metrics or self._source.is_simulated):
            title_parts.append("scored by older rules; log not verified")
        events = select_episode_events(self._run, episode_row)
        event_index = find_worst_event(events) if len(events) else 0
        if event_number is not None:
            event_index = to_event_index(event_number, len(events), f"the episode {episode_row['scene']} of {arm_name}")
        chunk_key, _ = locate_episode(self._run, arm_name, model_seed, episode_row["scene"])

        viewer_events = tuple(
            ViewerEvent(describe_event(event), event["time"], event["decision_time"], event["track"])
            for event in events.to_dict("records")
        )

        def find_stored_decision(time_s: float) -> StoredDecision | None:
            if not any(abs(time_s - event.decision_time_s) <= _MAX_STORED_OFFSET_S for event in viewer_events):
                return None
            return load_stored_decision(self._run, chunk_key, format_decision_name(episode_row["scene"], time_s))

        planner, title_suffix = self._load_planner(arm.planner_name)
        is_recomputed = spec and (self._config.model or arm.planner_name in self._configured_planners)
        return ViewerEpisode(
            events=viewer_events,
            first_event_index=event_index,
            find_stored_decision=None if is_recomputed else find_stored_decision,
            title=title_prefix + " · ".join(title_parts) + (title_suffix if spec else ""),
            source=self._source,
            scene=scene,
            rollout_config=model_factory.configure_rollout(
                get_rollout_config(self._run, self._source, None if is_logged_driver else arm_name)
            ),
            planner=planner,
            model_factory=model_factory,
            initial_modes=(ControlMode(spec, is_replay=True),),
            stored_actions=stored_actions,
            no_model_message="" if spec else _LOGGED_DRIVER_MESSAGE if is_logged_driver else _PLUGIN_MESSAGE,
        )
