"""Fingerprints: a few numbers that change when the outputs of a model or planner do."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from leaksim.models import ConstantVelocity, WorldModel, bind_simulator
from leaksim.models.modes import compute_moments
from leaksim.planning import Planner
from leaksim.plans import constant_acceleration
from leaksim.portable.prediction import Prediction
from leaksim.rollout import RolloutConfig, query_planner
from leaksim.sim import Simulator
from leaksim.units import FloatArray


def compute_fingerprint(values: FloatArray) -> list[float]:
    """Return four fixed weighted sums of `values`, whose sensitivity to a change of `values` is about 1."""
    weights = np.cos(np.outer(np.arange(4) + 0.5, np.arange(values.size) ** 1.5)) / np.sqrt(values.size)
    return (np.round(weights @ values.ravel(), 5) + 0.0).tolist()


def fingerprint_predictions(
    model: WorldModel, simulator: Simulator, accelerations: ArrayLike, offsets: Sequence[float] | None = None
) -> list[float]:
    """Fingerprint the predictions of `model` in `simulator`, for the plans with `accelerations` and `offsets`.

    Modes enter by their mean and standard deviation, which do not depend on their order.
    """
    history = simulator.history()
    poses = constant_acceleration(history, accelerations, offsets, simulator.horizon).poses(history)
    output = bind_simulator(model, simulator).predict(history, poses)
    mean_positions, deviations = compute_moments(output)
    residuals = mean_positions - ConstantVelocity().predict(history, poses)
    return compute_fingerprint(np.stack([residuals, deviations]) if isinstance(output, Prediction) else residuals)


def fingerprint_decision(planner: Planner, simulator: Simulator, rollout_config: RolloutConfig) -> list[float]:
    """Fingerprint the candidates and choices of `planner` in `simulator` and `rollout_config`, at constant velocity."""
    _, decision = query_planner(simulator, ConstantVelocity(), planner, rollout_config)
    plan_sets = (decision.plans, decision.plans.select(np.asarray(decision.chosen)))
    return compute_fingerprint(np.concatenate([np.ravel([plans.progress, plans.offset]) for plans in plan_sets]))
