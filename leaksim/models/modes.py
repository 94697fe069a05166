"""Operations on the modes of a prediction that keep them distinct: matching, averaging over plans, and risk."""

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from leaksim.portable.prediction import ModelOutput, Prediction, assemble_output, compute_mean_positions, to_prediction
from leaksim.units import FloatArray, IntArray

_RISK_TOLERANCE = 1e-9


def take_modes(prediction: Prediction, mode_indices: IntArray) -> Prediction:
    """Return the modes `mode_indices` [B, P, K', N or 1] of `prediction`, with their probabilities unchanged."""
    weights = np.take_along_axis(prediction.weights, mode_indices, axis=2)
    return Prediction(
        np.take_along_axis(prediction.positions, mode_indices[..., None, None], axis=2),
        weights if prediction.is_marginal else weights[..., 0],
        None if prediction.headings is None else np.take_along_axis(prediction.headings, mode_indices[..., None], 2),
    )


def compute_mode_distances(reference: FloatArray, positions: FloatArray, is_marginal: bool) -> FloatArray:
    """Compute the squared distance in m² between each mode of `reference` and each mode of `positions`.

    Args:
        reference: [B, P or 1, J, N, T, 2].
        positions: [B, P, K, N, T, 2].
        is_marginal: whether agents are compared separately. Otherwise their distances are summed.

    Returns:
        [B, P, N or 1, J, K].
    """
    origin = positions[:, :1, :1]  # subtracted for precision

    def flatten_modes(values: FloatArray) -> FloatArray:
        values = (values - origin).swapaxes(2, 3) if is_marginal else (values - origin)[:, :, None]
        return values.reshape(*values.shape[:4], -1)

    first, second = flatten_modes(reference), flatten_modes(positions)
    squared_norms = np.square(first).sum(axis=-1)[..., None] + np.square(second).sum(axis=-1)[..., None, :]
    return squared_norms - 2 * first @ second.swapaxes(-1, -2)


def align_modes(prediction: Prediction, reference: FloatArray) -> Prediction:
    """Reorder the modes of `prediction` to match those of `reference` [B, P or 1, K, N, T, 2] one to one.

    The assignment minimizes the sum of squared distances, so a shift that all modes share does not affect it.
    """
    distances = compute_mode_distances(reference, prediction.positions, prediction.is_marginal)
    matrices = distances.reshape(-1, *distances.shape[-2:])
    mode_indices = np.array([linear_sum_assignment(matrix)[1] for matrix in matrices], np.int64)
    return take_modes(prediction, mode_indices.reshape(distances.shape[:-1]).swapaxes(2, 3))


def average_over_plans(output: ModelOutput) -> ModelOutput:
    """Return the average of `output` over its plans, with P = 1. Only modes that correspond are averaged.

    The expectation of the result is the mean of the expectations.
    """
    if not isinstance(output, Prediction):
        return output.mean(axis=1, keepdims=True)
    middle_index = output.positions.shape[1] // 2
    aligned = align_modes(output, output.positions[:, middle_index : middle_index + 1])
    return _average_aligned_modes(aligned, np.full(output.positions.shape[1], 1 / output.positions.shape[1]))


def _average_aligned_modes(aligned: Prediction, fractions: FloatArray) -> Prediction:
    """Average each mode of `aligned` over its P axis, with `fractions` [P] that sum to 1."""
    weights = aligned.weights * fractions[:, None, None]
    normalized_weights = weights + np.finfo(float).tiny  # a mode that has no probability keeps a position
    normalized_weights = (normalized_weights / normalized_weights.sum(axis=1, keepdims=True))[..., None]
    headings = None
    if aligned.headings is not None:
        headings = np.angle((normalized_weights * np.exp(1j * aligned.headings)).sum(axis=1, keepdims=True))
    weights = weights.sum(axis=1, keepdims=True)
    positions = (normalized_weights[..., None] * aligned.positions).sum(axis=1, keepdims=True)
    return Prediction(positions, weights if aligned.is_marginal else weights[..., 0], headings)


def interpolate_modes(start: Prediction, end: Prediction, fraction: float) -> ModelOutput:
    """Return the modes at `fraction` of the way from `start` to `end`, two predictions of one model with equal K."""
    shape = start.positions.shape[:2]

    def flatten_plans(prediction: Prediction) -> Prediction:
        return prediction.map_arrays(lambda array: array.reshape(-1, 1, *array.shape[2:]))

    start = flatten_plans(start)
    parts = [
        (slice(None), slice(index, index + 1), slice(None), prediction)
        for index, prediction in enumerate((start, align_modes(flatten_plans(end), start.positions)))
    ]
    pairs = to_prediction(assemble_output((len(start.positions), 2, *start.positions.shape[3:5]), parts))
    average = _average_aligned_modes(pairs, np.array([1 - fraction, fraction]))
    return average.map_arrays(lambda array: array.reshape(*shape, *array.shape[2:]))


def compute_moments(output: ModelOutput) -> tuple[FloatArray, FloatArray]:
    """Compute the mean and the standard deviation over the modes of `output`, each [B, P, N, T, 2] in m."""
    prediction, mean_positions = to_prediction(output), compute_mean_positions(output)
    squared_deviations = np.square(prediction.positions - mean_positions[:, :, None])
    return mean_positions, np.sqrt(compute_mean_positions(Prediction(squared_deviations, prediction.probabilities)))


def shift_modes(output: ModelOutput, shift: FloatArray) -> ModelOutput:
    """Return `output` with `shift` [B, P or 1, N, T, 2] in m added to every mode."""
    if not isinstance(output, Prediction):
        return output + shift
    return Prediction(output.positions + shift[:, :, None], output.probabilities, output.headings)


def compute_risk_quantile(losses: FloatArray, weights: FloatArray, max_risk: float) -> FloatArray:
    """Compute the smallest value [...] that the largest loss exceeds with a probability of at most `max_risk`.

    Args:
        losses: [..., K, G] the loss in each of K modes, for G independent groups: the agents for marginal modes, and
            the whole scene for joint ones.
        weights: [..., K, G] the modes' probabilities.
        max_risk: in [0, 1).
    """
    order = np.argsort(-losses, axis=-2, kind="stable")
    losses, weights = (np.take_along_axis(values, order, axis=-2) for values in (losses, weights))
    # Going down from the worst loss, each mode multiplies the probability that no group has reached that loss.
    log_survivals = np.log1p(-np.minimum(weights.cumsum(axis=-2), 1 - _RISK_TOLERANCE**1.5))
    log_factors = np.diff(log_survivals, axis=-2, prepend=0.0)
    losses, log_factors = (values.reshape(*values.shape[:-2], -1) for values in (losses, log_factors))
    order = np.argsort(-losses, axis=-1, kind="stable")
    risks = -np.expm1(np.take_along_axis(log_factors, order, axis=-1).cumsum(axis=-1))
    first_indices = (risks > max_risk * (1 + _RISK_TOLERANCE)).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(losses, np.take_along_axis(order, first_indices, axis=-1), axis=-1)[..., 0]
