"""The constant-velocity baseline."""

import numpy as np

from leaksim.jit import kernel
from leaksim.sim import History
from leaksim.units import BoolArray, FloatArray


@kernel
def _extrapolate_positions(agents: FloatArray, valid: BoolArray, out: FloatArray) -> None:
    """Fill `out` [B, 1, N, T, 2] by repeating the last displacement of `agents` [B, N, H, 3], masked by `valid`."""
    for scene_index in range(out.shape[0]):
        for slot in range(out.shape[2]):
            is_valid = valid[scene_index, slot, -1]
            for axis in range(2):
                position = agents[scene_index, slot, -1, axis] if is_valid else 0.0
                displacement = (
                    position - agents[scene_index, slot, -2, axis] if is_valid and valid[scene_index, slot, -2] else 0.0
                )
                for step in range(out.shape[3]):
                    out[scene_index, 0, slot, step, axis] = position + displacement * (step + 1)


class ConstantVelocity:
    """Extrapolates each agent's velocity over the last 0.5 s, independently of the plan."""

    name = "constant-velocity"
    is_builtin = True

    def predict(self, history: History, plans: FloatArray) -> FloatArray:
        positions = np.empty((len(history), 1, history.valid.shape[1], plans.shape[2], 2))
        _extrapolate_positions(history.agents, history.valid, positions)
        return np.repeat(positions, plans.shape[1], axis=1)
