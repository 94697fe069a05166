"""Planners that game the safety metrics or keep state, correctly and incorrectly."""

import numpy as np

from leaksim.planning import Decision
from leaksim.plans import constant_acceleration


def create_decision(history, accelerations, horizon=6):
    """Return the decision to apply `accelerations`, a scalar or [B]."""
    accelerations = np.broadcast_to(accelerations, len(history))[:, None]
    plans = constant_acceleration(history, accelerations, horizon=horizon)
    return Decision(plans, np.zeros(len(history), int), np.ones((len(history), 1), bool))


class AlternatingPlanner:
    """Alternates between plus and minus `acceleration`, with the sign in each episode's state."""

    def __init__(self, acceleration: float = 2.9):
        self.acceleration = acceleration

    def plan(self, model, history, task):
        for state in task.episode_states:
            state["sign"] = -state.get("sign", -1)
        return create_decision(history, [self.acceleration * state["sign"] for state in task.episode_states])


class CallCountingPlanner:
    call_count = 0

    def plan(self, model, history, task):
        self.call_count += 1
        return create_decision(history, (-1) ** self.call_count)


class RowWarmStartPlanner:
    """Keeps a warm start by row, and resets it at a first decision or when the batch size changes."""

    previous = ()

    def plan(self, model, history, task):
        if len(self.previous) != len(history) or history.time[0] == 2.0:
            self.previous = np.zeros(len(history))
        self.previous = 0.8 * self.previous - 0.5
        return create_decision(history, self.previous)


class BatchMeanPlanner:
    def plan(self, model, history, task):
        return create_decision(history, np.tanh(0.1 * (history.speed.mean() - history.speed)))


class UnseededPlanner:
    def plan(self, model, history, task):
        return create_decision(history, np.random.default_rng().uniform(-1, 1, len(history)))
