"""Models with several modes, and with another rate, whose leaks are known."""

import numpy as np

from leaksim.models import Prediction


def extrapolate(history, step_count):
    """Return constant-velocity positions [B, 1, N, T, 2] at the rate of `history`."""
    times_s = history.dt_s * np.arange(1, step_count + 1)[:, None]
    return (history.agents[:, :, -1:, :2] + history.velocity()[:, :, None] * times_s)[:, None]


def compute_excess_progress(history, plans):
    """Return each plan's path length [B, P, T] in excess of constant speed."""
    steps = np.diff(plans[..., :2], axis=2, prepend=np.zeros_like(plans[:, :, :1, :2]))
    times_s = history.dt_s * np.arange(1, plans.shape[2] + 1)
    return np.linalg.norm(steps, axis=-1).cumsum(axis=2) - history.speed[:, None, None] * times_s


def get_lead_directions(history):
    """Return the unit heading [B, 1, N, 1, 2] of each agent ahead in the ego's lane, and zero for the others."""
    x, y, heading = np.moveaxis(history.agents[:, :, -1], -1, 0)
    directions = np.stack([np.cos(heading), np.sin(heading)], axis=-1) * ((x > 0) & (np.abs(y) <= 1.5))[..., None]
    return directions[:, None, :, None]


class RateLeakModel:
    """Shifts each lead by `beta` × the plan's excess progress, at its declared rate."""

    def __init__(self, beta=0.0, dt_s=0.1, history_steps=11):
        self.beta, self.dt_s, self.history_steps = beta, dt_s, history_steps

    def predict(self, history, plans):
        assert history.agents.shape[2] == (self.history_steps or history.agents.shape[2])
        shifts = self.beta * compute_excess_progress(history, plans)[:, :, None, :, None]
        return extrapolate(history, plans.shape[2]) + shifts * get_lead_directions(history)


class ProbabilityLeakModel:
    """Has two modes that do not depend on the plan: leads accelerate at ±4 m/s². Their probabilities leak `beta`."""

    def __init__(self, beta, is_marginal=False):
        self.beta, self.is_marginal = beta, is_marginal

    def predict(self, history, plans):
        times_s = history.dt_s * np.arange(1, plans.shape[2] + 1)[:, None]
        shifts = 2.0 * times_s**2 * get_lead_directions(history)
        positions = np.stack([extrapolate(history, plans.shape[2]) + sign * shifts for sign in (1, -1)], axis=2)
        # At 1 s the modes are 4 m apart.
        faster_probability = np.clip(0.5 + self.beta * compute_excess_progress(history, plans)[..., 1] / 4, 0, 1)
        probabilities = np.stack([faster_probability, 1 - faster_probability], axis=2)
        if self.is_marginal:
            probabilities = probabilities[..., None].repeat(history.valid.shape[1], axis=3)
        return Prediction(positions.repeat(plans.shape[1], axis=1), probabilities)


class ShiftedModesModel:
    """Adds each of `shifts_m` [K, 2] to constant velocity. With `is_shuffled`, the order varies with the plan."""

    def __init__(self, shifts_m, probabilities=None, is_shuffled=False):
        self.shifts_m, self.probabilities, self.is_shuffled = np.array(shifts_m, float), probabilities, is_shuffled

    def predict(self, history, plans):
        mode_count = len(self.shifts_m)
        order = (np.arange(mode_count) + self.is_shuffled * np.arange(plans.shape[1])[:, None]) % mode_count
        positions = extrapolate(history, plans.shape[2])[:, :, None] + self.shifts_m[order][:, :, None, None]
        if self.probabilities is None:
            return Prediction(positions)
        return Prediction(positions, np.broadcast_to(np.array(self.probabilities)[order], positions.shape[:3]))
