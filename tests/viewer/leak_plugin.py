"""A model with a known β. Tests import it, or copy this file to load it as a plug-in."""

import numpy as np

from leaksim.models import ConstantVelocity


class CountingLeakModel:
    """Shifts the agents ahead by `beta` × the plan's extra progress, and counts its calls.

    It raises an error at any time after `fail_after_s`.
    """

    def __init__(self, beta=0.8, fail_after_s=1e9):
        self.beta = beta
        self.fail_after_s = fail_after_s
        self.call_count = 0

    def predict(self, history, plans):
        assert history.time.max() <= self.fail_after_s, "injected failure"
        self.call_count += 1
        positions = ConstantVelocity().predict(history, plans)
        extra_progress = plans[..., 0] - history.speed[:, None, None] * 0.5 * np.arange(1, plans.shape[2] + 1)
        is_ahead = history.agents[:, None, :, -1, :1] > 0
        positions[..., 0] += self.beta * extra_progress[:, :, None] * is_ahead
        return positions
