"""An example planner that optimises an acceleration and a lateral offset by the cross-entropy method (CEM).

leaksim sweep --planner planners/cem.py:CrossEntropy --planner-args rounds=2 --k 0 1 --episodes 20
"""

import numpy as np

from leaksim.models import WorldModel
from leaksim.planning import ACCELERATIONS, Decision, Task, judge, ranking
from leaksim.plans import constant_acceleration
from leaksim.sim import History


class CrossEntropy:
    """In each of `rounds` iterations, evaluates `samples` plans and refits a Gaussian to the best `elite` of them."""

    def __init__(self, samples: int = 24, elite: int = 5, rounds: int = 3) -> None:
        if not (2 <= elite < samples and rounds >= 1):
            raise ValueError(f"expected 2 <= elite < samples and rounds >= 1, not {elite=}, {samples=}, {rounds=}")
        self.sample_count = samples
        self.elite_count = elite
        self.round_count = rounds

    def plan(self, model: WorldModel, history: History, task: Task) -> Decision:
        # A candidate is an acceleration in m/s² and a target offset in m.
        lower_bounds = np.array([ACCELERATIONS[0], task.offsets[0]])
        upper_bounds = np.array([ACCELERATIONS[-1], task.offsets[1]])
        # Each scene has its own seed, so its plan is independent of the other scenes in the batch.
        noise_shape = (self.round_count, self.sample_count, 2)
        noise = np.stack([np.random.default_rng(seed).standard_normal(noise_shape) for seed in history.seed], axis=1)
        # The initial candidate [B, 1, 2] keeps the current speed and offset.
        best_candidate = mean = np.column_stack([np.zeros(len(history)), history.offset])[:, None]
        std = (upper_bounds - lower_bounds) / 4
        for round_noise in noise:
            candidates = np.clip(mean + std * round_noise, lower_bounds, upper_bounds)  # [B, samples, 2]
            # Candidate 0 is the previous best (elitism). Candidate 1 is maximum braking.
            candidates[:, :1] = best_candidate
            candidates[:, 1, 0] = lower_bounds[0]
            candidates[:, 1, 1] = history.offset
            plans = constant_acceleration(history, candidates[..., 0], candidates[..., 1], task.horizon)
            safety = judge(model, history, plans, task)
            ranked_indices = ranking(history, plans, safety, task)
            elites = np.take_along_axis(candidates, ranked_indices[:, : self.elite_count, None], axis=1)
            best_candidate = elites[:, :1]
            mean, std = elites.mean(axis=1, keepdims=True), elites.std(axis=1, keepdims=True)
        return Decision(plans, ranked_indices[:, 0], safety.passes)
