"""Repairs: world models that query a frozen model without conditioning it on the plan's future."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np

from leaksim.errors import InputError
from leaksim.geometry import infer_headings, transform_from_frame, transform_to_frame
from leaksim.models.known_outputs import skip_known_plans
from leaksim.models.modes import average_over_plans, compute_mode_distances, take_modes
from leaksim.models.protocol import PlanQuerier, PreparedModel, WorldModel, get_display_name, is_builtin_model
from leaksim.models.validation import count_past_ticks, wrap_with_validation
from leaksim.plans import Plans, build_past_only_plans
from leaksim.portable.frames import interpolate_poses, wrap_angle
from leaksim.portable.history import TickRecord
from leaksim.portable.prediction import ModelOutput, Prediction, map_output, to_prediction
from leaksim.sim import History
from leaksim.units import DECISION_DT_S, TICKS_PER_DECISION, FloatArray


class PastOnly(PreparedModel):
    """Returns one prediction for every plan: the mean of the predictions of `model` under the seven past-only plans.

    That removes the leak, and also every causal reaction to the plan.
    """

    is_builtin = True

    def __init__(self, model: WorldModel) -> None:
        self.model = wrap_with_validation(model)
        super().__init__(self.model)
        self.name = f"{get_display_name(model)} + past-only"

    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        return self.prepare_paired_queries(history, horizon)[0]

    def prepare_paired_queries(self, history: History, horizon: int) -> tuple[PlanQuerier, PlanQuerier]:
        """Return `prepare_queries` of this repair, and of `model`, which is not given a past-only plan again."""
        past_only_poses = build_past_only_plans(history, horizon).poses(history)
        query_model = self.model.prepare_queries(history, horizon)
        past_only_output = query_model(slice(None), past_only_poses)
        average = average_over_plans(past_only_output)
        return (
            lambda rows, plans: map_output(average, lambda array: np.repeat(array[rows], plans.shape[1], axis=1)),
            skip_known_plans(query_model, past_only_poses, past_only_output),
        )


def _get_observed_poses(history: History) -> FloatArray:
    """Return the agents' current poses [B, N, 3], from the tick record of `history` where that has them."""
    poses, record = history.agents[:, :, -1], history.tick_record
    return np.where(record.valid[:, :, -1:], record.agents[:, :, -1], poses) if record else poses


def _append_state(history: History, ego_pose: FloatArray, agent_poses: FloatArray) -> History:
    """Return `history` advanced by one step, to `ego_pose` [B, 3] and `agent_poses` [B, N, 3] in its frame."""

    def append_values(values: np.ndarray, new_values: np.ndarray, axis: int) -> np.ndarray:
        return np.delete(np.concatenate([values, new_values], axis), slice(new_values.shape[axis]), axis)

    is_present = history.valid[:, :, -1:]
    if record := history.tick_record:
        fractions = np.arange(1, TICKS_PER_DECISION + 1) / TICKS_PER_DECISION
        start_poses = _get_observed_poses(history)[:, :, None]
        record = record._replace(
            ego=append_values(record.ego, interpolate_poses(record.ego[:, -1:], ego_pose[:, None], fractions), 1),
            agents=append_values(record.agents, interpolate_poses(start_poses, agent_poses[:, :, None], fractions), 2),
            valid=append_values(record.valid, is_present.repeat(TICKS_PER_DECISION, axis=2), 2),
        )
    return history.replace(
        ego=append_values(history.ego, ego_pose[:, None], 1),
        agents=append_values(history.agents, agent_poses[:, :, None], 2),
        valid=append_values(history.valid, is_present, 2),
        tick_record=record,
    )


def _transform_states(states: History | TickRecord, origin: FloatArray) -> dict[str, FloatArray]:
    """Return the fields `ego` and `agents` of `states` in the frame of the poses `origin` [B, 3]."""
    agents = transform_to_frame(states.agents, origin) * states.valid[..., None]
    return {"ego": transform_to_frame(states.ego, origin), "agents": agents}


def _transform_from_frame(prediction: Prediction, origin: FloatArray) -> Prediction:
    """Transform `prediction` from the frame of the poses `origin` [B, 3] to the frame in which those are given."""
    headings = prediction.headings
    if headings is not None:
        headings = wrap_angle(headings + origin[:, 2, None, None, None, None])
    return Prediction(transform_from_frame(prediction.positions, origin), prediction.probabilities, headings)


def _select_continuing_mode(prediction: Prediction, previous_mode: Prediction) -> Prediction:
    """Return the mode of `prediction` that is nearest to `previous_mode`, which was predicted one step earlier."""
    if prediction.mode_count == 1:
        return prediction
    distances = compute_mode_distances(
        previous_mode.positions[..., 1:, :], prediction.positions[..., :-1, :], prediction.is_marginal
    )
    return take_modes(prediction, distances.argmin(axis=-1).swapaxes(2, 3))


class GComputation(PreparedModel):
    """Rolls a model out autoregressively, with each plan visible only up to the current step. Causal reactions remain.

    A model with K modes is rolled out K times. Each rollout starts from one mode and keeps its probability, and at
    each step it follows the mode that is nearest to its previous one.

    Args:
        model: the model to repair. It must not fetch its own inputs.
        continuation: maps `(history, horizon)` to the plans that replace the ego's future at each step, by default
            the seven past-only plans. The model's first step is averaged over them and appended to the history.
    """

    is_builtin = is_costly = True

    def __init__(
        self, model: WorldModel, continuation: Callable[[History, int], Plans] = build_past_only_plans
    ) -> None:
        model_name = get_display_name(model)
        if getattr(model, "own_inputs", False):
            raise InputError(
                f"g-computation passes generated histories to a model, but {model_name} fetches its own inputs "
                "and would ignore them; use the past-only repair"
            )
        self.model = wrap_with_validation(model)
        super().__init__(self.model)
        self.continuation = continuation
        self.name = f"{model_name} + g-computation"

    def _predict_without_plan(self, history: History, horizon: int) -> ModelOutput:
        """Predict `horizon` steps after `history`, averaged over the continuations, with P = 1."""
        return average_over_plans(self.model.predict(history, self.continuation(history, horizon).poses(history)))

    def _roll_out_mode(
        self, history: History, plans: FloatArray, first_mode: Prediction, has_modes: bool
    ) -> FloatArray:
        """Return the poses [B, P, N, T, 3] under `plans`, from `first_mode`, which was predicted from `history`.

        `has_modes` is whether the model has others.
        """
        scene_count, plan_count, horizon, _ = plans.shape
        frenet_plans = Plans.from_poses(history, plans)
        stations = history.station[:, None, None] + frenet_plans.progress
        _, speeds = frenet_plans.compute_motion(history)
        scene_indices = np.repeat(np.arange(scene_count), plan_count)
        # `past` and `mode` stay in the initial ego frame.
        past = history.replace(agents=np.where(history.valid[..., None], history.agents, 0.0)).take(scene_indices)
        mode = first_mode.map_arrays(lambda array: array[scene_indices])
        poses = np.empty((scene_count * plan_count, history.valid.shape[1], horizon, 3))
        for step in range(horizon):
            poses[:, :, step : step + 1] = infer_headings(_get_observed_poses(past), mode.positions[:, 0, 0, :, :1])
            if mode.headings is not None:
                poses[:, :, step, 2] = mode.headings[:, 0, 0, :, 0]
            if step == horizon - 1:
                break
            ego_pose = plans[:, :, step].reshape(-1, 3)
            past = _append_state(past, ego_pose, poses[:, :, step])
            record = past.tick_record
            generated_history = past.replace(
                **_transform_states(past, ego_pose),
                tick_record=record and record._replace(**_transform_states(record, ego_pose)),  # type: ignore[arg-type]
                pose=transform_from_frame(ego_pose, past.pose),
                station=stations[:, :, step].flatten(),
                offset=frenet_plans.offset[:, :, step].flatten(),
                speed=speeds[:, :, step].flatten(),
                time=past.time + (step + 1) * DECISION_DT_S,
                seed=past.seed if has_modes else (past.seed + step + 1) % 2**32,  # a sample keeps its noise
            )
            prediction = to_prediction(self._predict_without_plan(generated_history, horizon))
            mode = _select_continuing_mode(_transform_from_frame(prediction, ego_pose), mode)
        return poses.reshape(scene_count, plan_count, *poses.shape[1:])

    def prepare_queries(self, history: History, horizon: int) -> PlanQuerier:
        if history.tick_record and not count_past_ticks(self.model, history.ego.shape[1]):
            history = history.replace(tick_record=None)  # it is for another model of the run
        if not is_builtin_model(self.model):  # every agent's prediction is fed back, and may affect a wanted agent
            history = history.replace(wanted=history.valid[:, :, -1].copy())
        output = self._predict_without_plan(history, horizon)  # its first step is independent of the plan
        return lambda rows, plans: self._roll_out_modes(history.take(rows), plans, map_output(output, itemgetter(rows)))

    def _roll_out_modes(self, history: History, plans: FloatArray, output: ModelOutput) -> ModelOutput:
        """Return the prediction under `plans`, from the `output` of `_predict_without_plan` for `history`."""
        prediction = to_prediction(output)
        modes = (take_modes(prediction, np.full((1, 1, 1, 1), index)) for index in range(prediction.mode_count))
        poses = np.stack(
            [self._roll_out_mode(history, plans, mode, prediction.mode_count > 1) for mode in modes], axis=2
        )
        positions = np.ascontiguousarray(poses[..., :2])
        if not isinstance(output, Prediction):
            return positions[:, :, 0]
        assert output.probabilities is not None
        probabilities = np.repeat(output.probabilities, plans.shape[1], axis=1)
        return Prediction(positions, probabilities, None if output.headings is None else poses[..., 2])
