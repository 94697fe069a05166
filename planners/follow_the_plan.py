"""An example world model with an adjustable leak, written against the batched `WorldModel` protocol.

leaksim leak --model planners/follow_the_plan.py:FollowThePlan --model-args beta=0.5
"""

import numpy as np
from numpy.typing import NDArray

from leaksim.sim import History


class FollowThePlan:
    """Predicts constant velocity, except that leads copy `beta` × the plan's deviation from constant velocity."""

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    def predict(self, history: History, plans: NDArray) -> NDArray:
        step_numbers = np.arange(1, plans.shape[2] + 1)[:, None]  # [T, 1]
        positions = history.agents[:, :, -1, :2]  # [B, N, 2]
        displacements = history.velocity()[:, :, None] * 0.5 * step_numbers  # [B, N, T, 2]
        extrapolated_positions = positions[:, :, None] + displacements
        # The ego is at the origin, so its previous position is minus its last displacement.
        plan_deviation = plans[..., :2] + history.ego[:, None, -2:-1, :2] * step_numbers  # [B, P, T, 2]
        is_lead = (positions[..., 0] > 0) & (np.abs(positions[..., 1]) <= 1.5)  # [B, N]
        leak = self.beta * is_lead[:, None, :, None, None] * plan_deviation[:, :, None]  # [B, P, N, T, 2]
        return extrapolated_positions[:, None] + leak
