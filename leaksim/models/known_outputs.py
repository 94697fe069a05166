"""Reuse of a model's outputs for plans that it has already been given from the same history."""

import numpy as np

from leaksim.models.protocol import PlanQuerier
from leaksim.portable.prediction import ModelOutput, assemble_output, map_output, to_prediction
from leaksim.units import FloatArray, IntArray


def skip_known_plans(query: PlanQuerier, known_plans: FloatArray, known_output: ModelOutput) -> PlanQuerier:
    """Return `query` with the same outputs and at most one call, which omits `known_plans` [B, Q, T, 3].

    `known_output` is the output of `query` for those plans, in all B scenes of its history.
    """

    def query_unknown_plans(scene_indices: IntArray | slice, plans: FloatArray) -> ModelOutput:
        scene_count, plan_count, horizon, _ = plans.shape
        matches = (plans[:, :, None] == known_plans[scene_indices, None]).all(axis=(3, 4))
        is_known = matches.any(axis=2).ravel()
        if not is_known.any():
            return query(scene_indices, plans)
        pair_scenes = np.arange(len(known_plans))[scene_indices].repeat(plan_count)
        cells = pair_scenes[is_known], matches.argmax(axis=2).ravel()[is_known]
        parts = [(is_known, map_output(known_output, lambda array: array[cells][:, None]))]
        if not is_known.all():
            # A model may encode each scene once, so its plans stay in one row if the rows have equal lengths.
            row_lengths = np.setdiff1d((~is_known).reshape(scene_count, plan_count).sum(axis=1), [0])
            row_length = int(row_lengths[0]) if len(row_lengths) == 1 else 1
            unknown_plans = plans.reshape(-1, horizon, 3)[~is_known].reshape(-1, row_length, horizon, 3)
            output = query(pair_scenes[~is_known][::row_length], unknown_plans)
            parts.append((~is_known, map_output(output, lambda array: array.reshape(-1, 1, *array.shape[2:]))))
        agent_count = to_prediction(known_output).positions.shape[3]
        pair_output = assemble_output(
            (len(is_known), 1, agent_count, horizon), [(mask, slice(None), slice(None), part) for mask, part in parts]
        )
        return map_output(pair_output, lambda array: array.reshape(scene_count, plan_count, *array.shape[2:]))

    return query_unknown_plans
