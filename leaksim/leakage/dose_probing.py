"""The probe protocol alone, for the β and ADE of a sweep's arms. Doses of the same models share queries."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from leaksim.leakage.forecast_metrics import compute_ade, get_scored_mask
from leaksim.leakage.plan_families import PROBE_ACCELERATIONS_MPS2, WHOLE_HORIZON, ProbeInterval
from leaksim.leakage.probing import ProbeResult, ReadingCollector
from leaksim.models import Dose, WorldModel, bind_simulator
from leaksim.models.validation import ValidatedModel
from leaksim.plans import Plans, add_acceleration
from leaksim.portable.prediction import ModelOutput, compute_mean_positions
from leaksim.runs.selection import LoadedChunk
from leaksim.sim import GroundTruthRollout, History
from leaksim.sim.agent_roles import NO_ROLE, AgentRole, classify_agent_roles
from leaksim.units import FloatArray, IntArray


def _query_probe_protocol(
    predict: Callable[[History, FloatArray], ModelOutput],
    history: History,
    logged: GroundTruthRollout,
    interval: ProbeInterval,
    includes_scored_agents: bool,
) -> ProbeResult:
    roles = classify_agent_roles(history, logged)
    roles = np.where(np.isin(roles, (AgentRole.LEAD, AgentRole.FOLLOWER)), roles, NO_ROLE)
    history = history.replace(wanted=(roles != NO_ROLE) | (includes_scored_agents & get_scored_mask(history, logged)))
    probes = add_acceleration(logged.plans, PROBE_ACCELERATIONS_MPS2, *interval)
    poses = Plans.concatenate(logged.plans, probes).poses(history)
    return ProbeResult(history, logged, roles, poses, predict(history, poses))


def _predict_once(
    loaded_chunk: LoadedChunk, probe_key: Hashable, model: WorldModel, history: History, poses: FloatArray
) -> ModelOutput:
    """Return the expected positions from `model` for the probe (`history`, `poses`) that `probe_key` identifies.

    They are cached in `loaded_chunk`. The model's call is the same whichever arm makes it, so the results do not depend
    on the order of jobs. It omits the scenes that have no wanted agent.
    """
    if type(model) is Dose:
        return model.combine_sides(lambda side: _predict_once(loaded_chunk, probe_key, side, history, poses))
    base_model = model.model if isinstance(model, ValidatedModel) else model
    positions = np.zeros((*history.wanted.shape, poses.shape[1], poses.shape[2], 2))
    if len(rows := np.flatnonzero(history.wanted.any(axis=1))):
        if (key := (id(base_model), probe_key)) not in loaded_chunk.probe_cache:
            predicted = compute_mean_positions(model.predict(history.take(rows), poses[rows]))
            loaded_chunk.probe_cache[key] = base_model, predicted.swapaxes(1, 2)[history.wanted[rows]]
        positions[history.wanted] = loaded_chunk.probe_cache[key][1]
    return np.ascontiguousarray(positions.swapaxes(1, 2))


def _iterate_probes(
    loaded_chunk: LoadedChunk, model: WorldModel, interval: ProbeInterval, includes_scored_agents: bool
) -> Iterator[tuple[ProbeResult, IntArray]]:
    """Yield the probe of `model` over `interval` at each logged frame of `loaded_chunk`, with its episode indices."""
    options = interval, includes_scored_agents
    if getattr(model, "privileged", False):  # it needs a simulator at each frame, so it cannot use recorded frames
        simulator = loaded_chunk.create_simulator()
        for history, logged in simulator.iterate_logged_frames():
            probe = _query_probe_protocol(bind_simulator(model, simulator).predict, history, logged, *options)
            yield probe, simulator.get_active_episode_indices()
    else:
        for frame_index, (history, logged, episode_indices) in enumerate(loaded_chunk.logged_frames):
            predict = partial(_predict_once, loaded_chunk, (frame_index, options), model)
            yield _query_probe_protocol(predict, history, logged, *options), episode_indices


def collect_probe_readings(
    loaded_chunk: LoadedChunk, model: WorldModel, interval: ProbeInterval = WHOLE_HORIZON
) -> pd.DataFrame:
    """Return the readings of leads and followers for `model` on `loaded_chunk`, under probes that span `interval`."""
    collector = ReadingCollector(loaded_chunk.chunk.names)
    for probe, episode_indices in _iterate_probes(loaded_chunk, model, interval, includes_scored_agents=False):
        collector.add_frame(probe, episode_indices)
    return collector.build_table()


def collect_readings_and_errors(loaded_chunk: LoadedChunk, model: WorldModel) -> tuple[pd.DataFrame, FloatArray]:
    """Return `collect_probe_readings(loaded_chunk, model)`, and each scene's sum and count [2, B] of ADE values."""
    collector, totals = ReadingCollector(loaded_chunk.chunk.names), np.zeros((2, len(loaded_chunk.scenes)))
    for probe, episode_indices in _iterate_probes(loaded_chunk, model, WHOLE_HORIZON, includes_scored_agents=True):
        collector.add_frame(probe, episode_indices)
        is_scored, ade_m = get_scored_mask(probe.history, probe.logged), compute_ade(probe.predicted, probe.logged)
        totals[:, episode_indices] += ade_m.sum(axis=1, where=is_scored), is_scored.sum(axis=1)
    return collector.build_table(), totals
