"""An example world model with a causal reaction and no leak, written for one scene and one plan.

leaksim leak --model planners/car_following.py:model --episodes 20
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.models import FromFunction


def car_following(scene: Any, plan: NDArray) -> NDArray:
    """Predict constant velocity, except that followers converge to the ego's speed of one step earlier.

    Args:
        scene: the history of one scene with n agents; see `FromFunction`.
        plan: [T, 3] the ego's x, y and heading in the current ego frame.

    Returns:
        Positions [n, T, 2] in m, in the same frame.
    """
    positions = scene.agents[:, -1, :2]  # [n, 2]
    displacements = np.where(scene.valid[:, -2, None], positions - scene.agents[:, -2, :2], 0.0)  # m per step
    is_follower = (positions[:, 0] < 0) & (positions[:, 0] > -35) & (np.abs(positions[:, 1]) <= 1.5)
    ego_displacements = np.diff(np.r_[scene.ego[-2:, 0], plan[:, 0]])  # the first is the last observed step
    future_positions = []
    for ego_displacement in ego_displacements[:-1]:
        displacements[is_follower, 0] += 0.3 * (ego_displacement - displacements[is_follower, 0])
        positions = positions + displacements
        future_positions.append(positions)
    return np.stack(future_positions, axis=1)


model = FromFunction(car_following)
