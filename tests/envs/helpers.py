"""Environment ids and rollout helpers for the environment tests."""

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from leaksim.models import ConstantVelocity, Prediction
from leaksim.scenes.scenarios.source import Scenario, open_scenario

SIM_ENV_ID = "leaksim:leaksim/Sim-v0"
REPLAY_ENV_ID = "leaksim:leaksim/Replay-v0"
WORLD_MODEL_ENV_ID = "leaksim:leaksim/WorldModel-v0"
_LATE_SCENARIO_TEXT = open_scenario("cut-in").text.replace("[-0.7, 0.7]", "[-0.3, 0.3]\ntakeover = 4.0")
MIXED_SCENARIOS = ["paper", "crossing", Scenario(_LATE_SCENARIO_TEXT, "late")]
"""They differ in their agents, routes, lateral limits and takeover times."""


class TwoModeModel:
    """Each agent keeps its velocity with a probability of 0.75, and otherwise also shifts 0.1 m left at each step."""

    def __init__(self, is_marginal=True):
        self.is_marginal = is_marginal

    def predict(self, history, plans):
        positions = ConstantVelocity().predict(history, plans)[:, :, None] + np.zeros((2, 1, 1, 1))
        positions[:, :, 1, ..., 1] += 0.1
        probabilities = np.full(positions.shape[:4], np.array([[0.75], [0.25]]))
        return Prediction(positions, probabilities if self.is_marginal else probabilities[..., 0])


def run_random_actions(env, step_count=60, seed=0):
    """Return the outputs of `step_count` seeded random steps of `env`, and of the resets between them."""
    env.action_space.seed(seed)
    outputs = []
    for _ in range(step_count):
        outputs.append(env.step(env.action_space.sample()))
        _, _, terminated, truncated, _ = outputs[-1]
        if isinstance(env, gym.Env) and (terminated or truncated):
            outputs.append(env.reset())
    return tuple(outputs)


def are_identical(actual, expected):
    return data_equivalence(actual, expected, exact=True)
