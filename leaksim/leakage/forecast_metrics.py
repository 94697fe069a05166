"""Open-loop forecasting metrics, by the definitions of the Argoverse 2 API."""

import numpy as np

from leaksim.portable.prediction import ModelOutput, map_output, to_prediction
from leaksim.sim import GroundTruthRollout, History
from leaksim.sim.agent_roles import get_measured_mask
from leaksim.units import BoolArray, FloatArray

MISS_THRESHOLD_M = 2.0
MODE_METRICS = ("min_ade", "min_fde", "miss_rate", "modes")
"""The keys of `compute_mode_metrics`, which are columns of the tables `summary` and `scene_sums`."""


def get_scored_mask(history: History, logged: GroundTruthRollout) -> BoolArray:
    """Return the mask [B, N] of the measured agents in `history` that have a velocity and a whole `logged` future."""
    return get_measured_mask(history) & ~logged.is_interpolated & history.valid[:, :, -2] & logged.valid.all(axis=-1)


def compute_ade(positions: FloatArray, logged: GroundTruthRollout) -> FloatArray:
    """Compute the ADE [B, N] in m of `positions` [B, P, N, T, 2] under the first plan, which is that of `logged`."""
    return np.linalg.norm(positions[:, 0] - logged.positions[:, 0], axis=-1).mean(axis=-1)


def compute_mode_metrics(output: ModelOutput, true_positions: FloatArray) -> dict[str, FloatArray]:
    """Compute each of `MODE_METRICS` [B, N] for the first plan of `output`, against `true_positions` [B, N, T, 2].

    ADE and FDE are each minimized over an agent's modes of positive probability, whose number is `modes`. An agent is
    missed if every such mode ends over `MISS_THRESHOLD_M` from the ground truth.
    """
    prediction = to_prediction(map_output(output, lambda array: array[:, :1]))
    errors_m = np.linalg.norm(prediction.positions[:, 0] - true_positions[:, None], axis=-1)
    is_possible = np.broadcast_to(prediction.weights[:, 0] > 0, errors_m.shape[:3])
    min_ade_m, min_fde_m = (
        values.min(axis=1, where=is_possible, initial=np.inf) for values in (errors_m.mean(axis=-1), errors_m[..., -1])
    )
    metrics = min_ade_m, min_fde_m, (min_fde_m > MISS_THRESHOLD_M).astype(float), is_possible.sum(axis=1, dtype=float)
    return dict(zip(MODE_METRICS, metrics, strict=True))
