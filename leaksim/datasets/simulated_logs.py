"""Export of a scenario's logged driving as a track table, for training a model where the ground truth is known."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.portable.enums import AgentType
from leaksim.runs.config import ScenarioLike
from leaksim.scenes import SceneBatch, open_source
from leaksim.scenes.csv_reader import MAX_TABLE_ROWS
from leaksim.scenes.sources import Split, limit_batch_size
from leaksim.sim import Simulator
from leaksim.units import DECISION_DT_S, SIM_DT_S, TICKS_PER_DECISION, FloatArray

KEY_FRAME_INTERVAL_PROBABILITIES = {0.40: 0.031, 0.45: 0.043, 0.50: 0.866, 0.55: 0.042, 0.60: 0.018}
"""The distribution of the time in s between nuScenes key frames, over 613 scenes. Successive intervals are nearly
uncorrelated."""
_SCENES_PER_BATCH = 100
_HEADING_CHANNEL, _PRESENCE_CHANNEL = 2, 3


def _simulate_uniform_frames(scenes: SceneBatch, start_tick: int = 0) -> FloatArray:
    """Return the states [B, F, N, 4] at `start_tick` and every `DECISION_DT_S` after it.

    A state is x, y and heading in the world frame, and a presence flag. After a crash no agent is present.
    """
    simulator = Simulator(scenes, takeover=0.0, history=2, horizon=1)
    agent_states, episodes = simulator.state.agent_states, simulator.state.episodes  # `step` updates both in place
    simulator.rewind(start_tick)
    frames = []
    for _ in range(episodes["end_tick"].max() // TICKS_PER_DECISION + 1):
        is_present = agent_states["is_present"] & (episodes["crash"] == 0)[:, None]
        frames.append(np.stack([agent_states["x"], agent_states["y"], agent_states["heading"], is_present], axis=-1))
        simulator.step()
    return np.stack(frames, axis=1)


def _sample_frame_times(scenes: SceneBatch, frame_count: int) -> FloatArray:
    """Sample times [B, `frame_count`] in s from 0, with independent `KEY_FRAME_INTERVAL_PROBABILITIES` intervals."""
    interval_values_s, probabilities = zip(*KEY_FRAME_INTERVAL_PROBABILITIES.items(), strict=True)
    intervals_s = np.array(
        [np.random.default_rng(seed).choice(interval_values_s, frame_count, p=probabilities) for seed in scenes.seeds]
    )
    return np.round(np.cumsum(intervals_s, axis=1) - intervals_s, 2)


def _simulate_jittered_frames(scenes: SceneBatch) -> tuple[FloatArray, FloatArray]:
    """Return jittered frame times [B, F] in s, and the states [B, F, N, 4], interpolated between ticks, at them."""
    states_by_phase = np.stack([_simulate_uniform_frames(scenes, tick) for tick in range(TICKS_PER_DECISION)], axis=2)
    tick_states = states_by_phase.reshape(len(scenes), -1, *states_by_phase.shape[3:])
    times_s = _sample_frame_times(scenes, states_by_phase.shape[1])
    tick_indices, fractions = np.divmod(np.round(times_s / SIM_DT_S, 1), 1)
    scene_indices = np.arange(len(scenes))[:, None]
    last_tick = tick_states.shape[1] - 1
    previous_states = tick_states[scene_indices, np.minimum(tick_indices, last_tick).astype(int)]
    next_states = tick_states[scene_indices, np.minimum(tick_indices + 1, last_tick).astype(int)]
    deltas = next_states - previous_states
    deltas[..., _HEADING_CHANNEL] = (deltas[..., _HEADING_CHANNEL] + np.pi) % (2 * np.pi) - np.pi
    states = previous_states + fractions[..., None, None] * deltas
    states[..., _PRESENCE_CHANNEL] = (
        previous_states[..., _PRESENCE_CHANNEL]
        * next_states[..., _PRESENCE_CHANNEL]
        * (tick_indices < last_tick)[..., None]
    )
    return times_s, states


def _simulate_track_table(scenes: SceneBatch, split: Split, jitter: bool) -> pd.DataFrame:
    times_s, states = _simulate_jittered_frames(scenes) if jitter else (None, _simulate_uniform_frames(scenes))
    scene_indices, frame_indices, agent_indices = np.nonzero(states[..., _PRESENCE_CHANNEL])
    columns = {
        "scene": pd.Categorical.from_codes(scene_indices, scenes.names),
        "split": split,
        "time": frame_indices * DECISION_DT_S if times_s is None else times_s[scene_indices, frame_indices],
        "track": pd.Categorical.from_codes(agent_indices, scenes.tracks[0]),
    }
    agent_types = scenes.agent_params["agent_type"]
    if (agent_types != AgentType.VEHICLE).any():
        type_names = [agent_type.name.lower() for agent_type in AgentType]
        columns["category"] = pd.Categorical.from_codes(agent_types[scene_indices, agent_indices], type_names)
    for channel, name in enumerate(("x", "y", "heading")):  # adding 0.0 converts -0.0 to 0.0
        columns[name] = states[scene_indices, frame_indices, agent_indices, channel].round(4) + 0.0
    for name in ("length", "width"):
        columns[name] = scenes.agent_params[name][scene_indices, agent_indices].round(4)
    return pd.DataFrame(columns)


def simulate_logs(
    scenario: ScenarioLike | None = None,
    episodes: int | None = None,
    split: Split = "train",
    seed: int = 0,
    jitter: bool = False,
) -> pd.DataFrame:
    """Simulate the logged driver, and return a track table at 2 Hz. An episode with a crash ends before the crash.

    The defaults give the episodes that the reference networks are trained on, none of which is evaluated.

    Args:
        scenario: a scenario, or its name or path. The default is `paper`.
        episodes: the number of episodes. The default is the scenario's count for `split`.
        split: `train` or `val`.
        seed: the seed of the traffic.
        jitter: whether frame intervals vary like those of nuScenes key frames. `time` is the actual timestamp.
    """
    tables = simulate_log_batches(scenario, episodes, split, seed, jitter)
    frame = pd.concat(tables, ignore_index=True)
    return frame.astype({name: str for name in ("scene", "track", "category") if name in frame})


def simulate_log_batches(
    scenario: ScenarioLike | None, episodes: int | None, split: Split, seed: int, jitter: bool
) -> Iterator[pd.DataFrame]:
    """Return the rows of `simulate_logs`, which has the same parameters, as lazily simulated batches of episodes."""
    source = open_source(scenario)
    if not source.is_simulated:
        raise InputError(f"--scenario must be a scenario, not the log {source.name}; `leaksim data` converts a log")
    scene_names = source.names(split, episodes)
    agent_count, tick_count = source.build(scene_names[:1]).tracks.size, source.get_last_tick(scene_names[0]) + 1
    row_count = len(scene_names) * agent_count * (tick_count // TICKS_PER_DECISION)
    if row_count > MAX_TABLE_ROWS:
        raise InputError(
            f"--episodes {len(scene_names)} would give {row_count:,} rows; a track table's limit is {MAX_TABLE_ROWS:,}"
        )
    return (
        _simulate_track_table(source.build(batch_names, seed), split, jitter)
        for batch_names in batched(scene_names, limit_batch_size(source, scene_names, _SCENES_PER_BATCH), strict=False)
    )
