"""Checkpoints of the logged drive, so that a window is not simulated from the start of its scene."""

import numpy as np

from leaksim.sim import Simulator
from leaksim.sim.state import SimulatorState
from leaksim.units import TICKS_PER_DECISION, IntArray

_MIN_INTERVAL_STEPS = 8
_MAX_CHECKPOINT_BYTES = 150_000_000


class DriveCheckpoints:
    """Runs the logged driver to the end of each episode of the new `simulator`, and keeps up to 150 MB of states."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, episodes = simulator, simulator.state.episodes
        step_count = int((episodes["end_tick"] - episodes["tick"]).max()) // TICKS_PER_DECISION
        max_count = max(_MAX_CHECKPOINT_BYTES // sum(array.nbytes for array in vars(simulator.state).values()), 1)
        self._interval_steps = max(_MIN_INTERVAL_STEPS, step_count // max_count + 1)
        states = [simulator.state.copy()]
        for _ in range(step_count // self._interval_steps):
            simulator.run_logged_driver(np.full(len(episodes), self._interval_steps))
            states.append(simulator.state.copy())
        self._states = SimulatorState.concatenate(states)

    def restore(self, scene_indices: IntArray, step_counts: IntArray) -> Simulator:
        """Return a new simulator of the scenes at `scene_indices` [B], after `step_counts` [B] steps of the drive."""
        scenes = self._simulator.scenes
        checkpoint_indices, remaining_step_counts = np.divmod(step_counts, self._interval_steps)
        state = self._states.take(checkpoint_indices * len(scenes) + scene_indices)
        simulator = self._simulator.create_view(scenes.take(scene_indices), state)
        simulator.run_logged_driver(remaining_step_counts)
        return simulator
