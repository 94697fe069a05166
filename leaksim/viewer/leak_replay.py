"""The playlist of a leak run's worst readings."""

from functools import cache

from leaksim.errors import InputError
from leaksim.leakage.worst_readings import describe_reading
from leaksim.models.spec import format_label
from leaksim.planning import load_planner
from leaksim.rollout import RolloutConfig
from leaksim.runs.multi_scenario import remove_scenario_prefix, split_by_scenario
from leaksim.runs.run_directory import Run
from leaksim.runs.stored_decisions import format_decision_name, load_stored_decision
from leaksim.scenes import Source
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.episode import ControlMode, ViewerEpisode
from leaksim.viewer.events import ViewerEvent, to_event_index
from leaksim.viewer.model_factory import ModelFactory, load_configured_dose_models
from leaksim.viewer.playlists import Playlist
from leaksim.viewer.row_filters import filter_rows

_NO_PREDICTION_MESSAGE = "The run stores the prediction only at the reading. Press E to go to a reading."


def create_reading_playlist(config: ViewerConfig, run: Run) -> Playlist:
    """Return the worst readings of the leak `run` that `config` selects, each as two panels on the logged drive."""
    if "worst_readings" not in run.tables:
        raise InputError(
            f"{run.directory} has no worst readings to show: no model moved an unaffected agent, or it is from 0.1.0"
        )
    if config.model_seed is not None or config.planner:
        raise InputError(
            "--model-seed and --planner do not apply to a leak run; select with --arm, --scene and --event"
        )
    readings = run.worst_readings
    readings = readings.assign(arm=list(map(format_label, readings["model"], readings["repair"], strict=True)))
    records = filter_rows(readings, arm=config.arm, scenario=config.scenario, scene=config.scene).to_dict("records")
    first_index = 0 if config.event is None else to_event_index(config.event, len(records), "the selection")

    @cache
    def load_scenario(scenario: str) -> tuple[Run, Source, ModelFactory]:
        scenario_run = split_by_scenario(run).get(scenario, run)
        source = scenario_run.open_source(config.data)
        references = config.create_references(source, scenario_run.info["protocol"]["horizon"])
        models = (
            load_configured_dose_models(config, config.model, config.causal, references, 0) if config.model else None
        )
        return scenario_run, source, ModelFactory(models, references)

    def load_episode(index: int) -> ViewerEpisode:
        index = (first_index + index) % len(records)
        reading = records[index]
        scenario_run, source, model_factory = load_scenario(reading["scenario"])
        protocol, time_s = scenario_run.info["protocol"], reading["time"]
        scene = (
            reading["scene"] if scenario_run is run else remove_scenario_prefix(reading["scene"], reading["scenario"])
        )
        decision_name = format_decision_name(scene, time_s, reading["group"])
        decision = load_stored_decision(scenario_run, reading["chunk"], decision_name)
        rollout_config = RolloutConfig.create(source.config, None, protocol["history"], protocol["horizon"])
        return ViewerEpisode(
            title=f"reading {index + 1} of {len(records)} · {reading['arm']} · {reading['scene']}",
            source=source,
            scene=source.build([scene], protocol["seed"]),
            rollout_config=model_factory.configure_rollout(rollout_config),
            planner=load_planner(),
            model_factory=model_factory,
            initial_modes=(
                ControlMode(None, is_replay=True, label="logged plan", plan_index=0),
                ControlMode(None, is_replay=True, label=f"counterfactual plan: {reading['plans']}", plan_index=1),
            ),
            no_model_message=_NO_PREDICTION_MESSAGE,
            events=(ViewerEvent(describe_reading(reading), time_s, time_s, reading["track"], reading["ahead"]),),
            find_stored_decision=lambda decision_time_s: decision if decision_time_s == time_s else None,
        )

    return Playlist(len(records), load_episode, has_time_series=False)
