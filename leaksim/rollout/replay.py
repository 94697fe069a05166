"""The simulator's states at past decisions, recovered by replaying the steps of a trace."""

from collections.abc import Iterator

import numpy as np

from leaksim.rollout.config import RolloutConfig
from leaksim.rollout.trace import Trace
from leaksim.scenes import SceneBatch
from leaksim.sim import Simulator, SimulatorState
from leaksim.units import IntArray


def iterate_decision_states(
    scenes: SceneBatch,
    rollout_config: RolloutConfig,
    trace: Trace,
    episode_indices: IntArray,
    decision_indices: IntArray,
) -> Iterator[tuple[IntArray, Simulator]]:
    """Replay `trace` on `scenes` under `rollout_config`, up to each of `decision_indices` [C] in `episode_indices` [C].

    Yield indices of those pairs, and a simulator with an episode at each one's decision. The states of several
    decisions form a batch of about as many episodes as `scenes`, so that the model is called rarely.
    """
    if not len(episode_indices):
        return
    simulator = rollout_config.create_simulator(scenes)
    pair_indices: list[int] = []
    states: list[SimulatorState] = []
    last_decision_index = decision_indices.max()
    last_index_by_episode = np.full(len(scenes), -1)
    np.maximum.at(last_index_by_episode, episode_indices, decision_indices)
    for decision_index in range(last_decision_index + 1):
        if len(indices := np.flatnonzero(decision_indices == decision_index)):
            pair_indices += indices.tolist()
            states.append(simulator.state.take(episode_indices[indices]))
        if len(pair_indices) >= len(scenes) or decision_index == last_decision_index:
            batch_scenes = scenes.take(episode_indices[pair_indices])
            yield np.array(pair_indices), simulator.create_view(batch_scenes, SimulatorState.concatenate(states))
            pair_indices, states = [], []
        simulator.state.episodes["is_done"] |= last_index_by_episode <= decision_index
        simulator.replay_step(trace.executed_steps[:, decision_index])
