"""Conformance checks of a world model against the `WorldModel` contract, with a fix for each violation."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from os import PathLike
from typing import Any, Literal

import numpy as np

from leaksim.errors import InputError, PluginError
from leaksim.models.modes import compute_moments
from leaksim.models.oracle import bind_simulator
from leaksim.models.output_conventions import find_convention_violation, get_comparable_mask
from leaksim.models.rates import ModelRate
from leaksim.models.reference.store import References
from leaksim.models.registry import ModelLike, load_model
from leaksim.models.requests import check_recipients, create_requests, split_names
from leaksim.models.sampling import reseed_history
from leaksim.models.validation import ValidatedModel, count_past_ticks, wrap_with_validation
from leaksim.plans import constant_acceleration
from leaksim.portable.history import PER_AGENT_FIELDS
from leaksim.portable.prediction import ModelOutput, Prediction, map_output
from leaksim.scenes import Source, open_source
from leaksim.scenes.sources import limit_batch_size
from leaksim.sim import History, Simulator
from leaksim.sim.agent_roles import get_lane_mask
from leaksim.units import DECISION_DT_S, DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS, BoolArray, FloatArray

PREDICTION_TOLERANCE_M = 1e-3
"""Maximum RMS difference between two predicted trajectories that must be equal."""
_RUN_TOLERANCE_M, _RUN_RELATIVE_TOLERANCE = 0.05, 2**-10
"""The tolerances before a run, which cover nondeterministic GPU kernels and one rounding step of float16."""
_SAMPLING_NOISE_DRAWS = 3
_CHECKED_SCENE_COUNT = 8
_CHECKED_ACCELERATIONS_MPS2 = (0.0, -3.0, 2.0)
_FULL_SLICE = slice(None)


@dataclass(frozen=True)
class ContractCheck:
    """The result of one check.

    Attributes:
        check: the check's name.
        outcome: its status.
        detail: the fix if it failed, the reason if it was skipped, or the measurement.
    """

    check: str
    outcome: Literal["passed", "failed", "skipped", "measured"]
    detail: str = ""


@dataclass(frozen=True)
class _BaselineQuery:
    """A model's inputs and its first prediction, to which the checks compare later predictions.

    `is_lenient` accepts the deviations from the contract that a run can handle: rounding and a sampler's noise.
    """

    model: ValidatedModel
    history: History
    plans: FloatArray
    prediction: ModelOutput
    is_lenient: bool = False

    def compute_difference(
        self, first_prediction: ModelOutput, second_prediction: ModelOutput, scene_slice: slice = _FULL_SLICE
    ) -> float:
        """Return the largest RMS difference in m between `first_prediction` and `second_prediction`.

        Both are for the scenes `scene_slice`. The RMS is per trajectory, and one within the tolerance counts as 0.
        Modes are compared by their mean and standard deviation, which do not depend on their order.
        """
        is_valid = self.history.valid[scene_slice, :, -1]
        first, second = (
            np.stack(compute_moments(output), axis=-3).swapaxes(1, 2)[:, : is_valid.shape[1]][is_valid]
            for output in (first_prediction, second_prediction)
        )  # [agents, P, moment, T, 2]
        differences_m = np.sqrt(np.square(first - second).mean(axis=(3, 4))).max(axis=2)
        run_tolerances_m = _RUN_TOLERANCE_M + _RUN_RELATIVE_TOLERANCE * np.abs(first).max(axis=(2, 3, 4))
        is_significant = differences_m > (run_tolerances_m if self.is_lenient else PREDICTION_TOLERANCE_M)
        return float(differences_m[is_significant].max(initial=0.0))

    @cached_property
    def sampling_noise_m(self) -> float:
        """The largest change of a trajectory under other seeds."""
        histories = (reseed_history(self.history, index + 1) for index in range(_SAMPLING_NOISE_DRAWS))
        predictions = (self.model.predict(history, self.plans) for history in histories)
        return max(self.compute_difference(self.prediction, prediction) for prediction in predictions)

    def is_violation(self, difference_m: float) -> bool:
        """Return whether `difference_m` between two batches is a violation.

        A seeded sampler may draw other noise at another index in a batch. A lenient check accepts up to twice the
        effect of the seed, because a run averages that noise.
        """
        return bool(difference_m) and not (self.is_lenient and difference_m <= 2 * self.sampling_noise_m)


def _check_frames_and_units(query: _BaselineQuery) -> str | None:
    """Require the first predicted step of `query` to be close to constant velocity."""
    violation = find_convention_violation(query.history, query.plans, query.prediction)
    return violation.message if violation else None


def _check_repeatability(query: _BaselineQuery) -> str | None:
    """Require the same prediction from a second call with the inputs of `query`."""
    if difference_m := query.compute_difference(query.prediction, query.model.predict(query.history, query.plans)):
        return (
            f"two predictions for the same input differ by {difference_m:.3g} m; "
            "use eval mode, keep no state, and seed each scene's random generator with its history.seed"
        )
    return None


def _map_agent_arrays(history: History, function: Callable[[np.ndarray], np.ndarray]) -> History:
    """Return `history` with `function` applied to each of its arrays [B, N, ...]."""
    record = history.tick_record
    return history.replace(
        **{name: function(getattr(history, name)) for name in PER_AGENT_FIELDS},
        tick_record=record and record._replace(agents=function(record.agents), valid=function(record.valid)),
    )


def _create_empty_slots(array: np.ndarray, slot_count: int) -> np.ndarray:
    return np.full((len(array), slot_count, *array.shape[2:]), "" if array.dtype == object else 0, array.dtype)


def _check_padding_invariance(query: _BaselineQuery) -> str | None:
    """Require the same prediction with zeros and with random values in every invalid state, at equal shapes."""
    history, expected = query.history, query.prediction
    if not (query.model.own_inputs or query.model.privileged):  # their other inputs do not have the added slots
        history = _map_agent_arrays(history, lambda array: np.concatenate([array, _create_empty_slots(array, 2)], 1))
        expected = query.model.predict(history, query.plans)
    rng = np.random.default_rng(0)

    def randomize(values: FloatArray, valid: BoolArray) -> FloatArray:
        return np.where(valid[..., None], values, rng.uniform(1, 20, values.shape))

    record = history.tick_record
    randomized_history = history.replace(
        agents=randomize(history.agents, history.valid),
        size=randomize(history.size, history.valid[:, :, -1]),
        tick_record=record and record._replace(agents=randomize(record.agents, record.valid)),
    )
    if difference_m := query.compute_difference(expected, query.model.predict(randomized_history, query.plans)):
        return f"values in invalid states changed the prediction by {difference_m:.3g} m; mask them with history.valid"
    return None


def _check_batch_independence(query: _BaselineQuery) -> str | None:
    """Require the same prediction for the last scene, and for the last plan, when it is queried alone."""
    last_slice = slice(-1, None)
    for scene_slice, plan_slice, axis_name in ((last_slice, _FULL_SLICE, "scene"), (_FULL_SLICE, last_slice, "plan")):
        unbatched = query.model.predict(query.history.take(scene_slice), query.plans[scene_slice, plan_slice])
        difference_m = query.compute_difference(
            map_output(query.prediction, itemgetter((scene_slice, plan_slice))), unbatched, scene_slice
        )
        if query.is_violation(difference_m):
            return (
                f"the prediction for a single {axis_name} differs by {difference_m:.3g} m from that in a batch; "
                "disable batch statistics, and seed each scene by its history.seed, with the same noise for all plans"
            )
    return None


def _check_empty_road(query: _BaselineQuery) -> None:
    """Repeat `query` with a single invalid slot per scene. The check fails only by raising `PluginError`."""
    query.model.predict(_map_agent_arrays(query.history, lambda array: _create_empty_slots(array, 1)), query.plans)


def _check_wanted_mask(query: _BaselineQuery) -> str | None:
    """Require the same prediction for the agents in the ego's lane when only they are wanted."""
    is_wanted = query.history.wanted & get_lane_mask(query.history)
    prediction = query.model.predict(query.history.replace(wanted=is_wanted), query.plans)
    masked_query = replace(query, history=query.history.replace(valid=query.history.valid & is_wanted[..., None]))
    if query.is_violation(difference_m := masked_query.compute_difference(query.prediction, prediction)):
        return (
            f"history.wanted changed the prediction for a wanted agent by {difference_m:.3g} m; "
            "skip only the other agents' outputs, and keep them as inputs"
        )
    return None


_CHECKS_BY_NAME: dict[str, tuple[Callable[[_BaselineQuery], str | None], str]] = {
    "frames and units": (_check_frames_and_units, ""),
    "repeatability": (_check_repeatability, "the model must accept the same input twice"),
    "padded slots": (_check_padding_invariance, "N varies between calls, and invalid states may hold any value"),
    "independence of rows": (_check_batch_independence, "B and P vary between calls, and may be 1"),
    "wanted agents": (_check_wanted_mask, "history.wanted may be false for any agent"),
    "empty road": (_check_empty_road, "the model must accept a scene in which no slot is valid"),
}
"""Each check's function, which returns the violation if there is one, and the hint for a model that raises in it."""


def _run_check(name: str, query: _BaselineQuery) -> ContractCheck:
    if name == "empty road" and query.model.own_inputs:
        return ContractCheck(name, "skipped", "the model fetches its own inputs")
    check, exception_hint = _CHECKS_BY_NAME[name]
    try:
        violation = check(query)
    except PluginError as error:
        violation = f"{error}; {exception_hint}"
    return ContractCheck(name, "failed", violation) if violation else ContractCheck(name, "passed")


def _describe_output(model: ValidatedModel, query: _BaselineQuery) -> ContractCheck:
    """Report the rate of `model`, and the modes that it returned in `query`."""
    rate, prediction = model.rate or ModelRate(DECISION_DT_S, None), query.prediction
    clauses = [
        f"{rate.count_history_steps(query.history.ego.shape[1])} past states {rate.dt_s:g} s apart",
        "one future",
    ]
    if isinstance(prediction, Prediction):
        clauses[1] = f"{prediction.mode_count} {'marginal' if prediction.is_marginal else 'joint'} modes"
        clauses += ["with headings"] * (prediction.headings is not None)
    return ContractCheck("interface", "measured", ", ".join(clauses))


def _measure_latency(query: _BaselineQuery) -> ContractCheck:
    start_time_s = time.perf_counter()
    query.model.predict(query.history, query.plans)
    latency_s = (time.perf_counter() - start_time_s) / (query.plans.shape[0] * query.plans.shape[1])
    detail = f"{latency_s * 1e3:.3g} ms per scene and plan in a small batch; --dry-run estimates the duration of a run"
    return ContractCheck("speed", "measured", detail)


def select_checked_frame(simulator: Simulator) -> History:
    """Step `simulator` to the first frame with an agent near an ego, and return the scenes with most such agents."""
    while len(simulator.get_active_episode_indices()) and not get_comparable_mask(simulator.history()).any():
        simulator.step()
    if not len(simulator.get_active_episode_indices()):
        simulator.rewind(simulator.first_decision_tick)
    agent_counts = get_comparable_mask(simulator.history()).sum(axis=1)
    # In ascending order, because the last scene is the one that is also queried alone.
    densest_indices = np.argsort(agent_counts, kind="stable")[-_CHECKED_SCENE_COUNT:]
    return simulator.history(simulator.get_active_episode_indices()[densest_indices])


def _query_baseline(model: ValidatedModel, history: History, horizon: int, is_lenient: bool = False) -> _BaselineQuery:
    plans = constant_acceleration(history, _CHECKED_ACCELERATIONS_MPS2, horizon=horizon).poses(history)
    return _BaselineQuery(model, history, plans, model.predict(history, plans), is_lenient)


def enforce_contract(model: ValidatedModel, history: History, horizon: int) -> list[str]:
    """Raise `PluginError` at the first violation of the contract that would invalidate a run.

    Args:
        model: the model, already bound to the simulator if it is privileged.
        history: the scenes to check it on.
        horizon: the number of states in a plan.

    Returns:
        A warning for an implausible first step that no convention error explains, as inaccuracy may cause it.
    """
    query = _query_baseline(model, history, horizon, is_lenient=True)

    def create_error(check_name: str, detail: str) -> PluginError:
        return PluginError(f"model {model.name} fails the contract check '{check_name}': {detail}")

    violation = find_convention_violation(history, query.plans, query.prediction)
    if violation and violation.is_identified:
        raise create_error("frames and units", violation.message)
    for name in ("repeatability", "padded slots", "independence of rows", "wanted agents"):
        check, exception_hint = _CHECKS_BY_NAME[name]
        try:
            detail = check(query)
        except PluginError as error:
            raise create_error(name, f"{error}; {exception_hint}") from error
        if detail:
            raise create_error(name, detail)
    return [violation.message] if violation else []


def run_contract_checks(model: ValidatedModel, simulator: Simulator) -> list[ContractCheck]:
    """Run every check on `model`, in the scenes of `simulator` that have the most agents near the ego."""
    history = select_checked_frame(simulator)
    try:
        query = _query_baseline(wrap_with_validation(bind_simulator(model, simulator)), history, simulator.horizon)
    except PluginError as error:
        hint = "return a finite array [B, P, N, T, 2]: scene, plan, agent, step, then x and y; or a valid Prediction"
        return [ContractCheck("shape and finiteness", "failed", f"{error}; {hint}\n{error.details}".strip())]
    checks = [_run_check(name, query) for name in _CHECKS_BY_NAME]
    return [
        ContractCheck("shape and finiteness", "passed"),
        *checks,
        _describe_output(model, query),
        _measure_latency(query),
    ]


def check_world_model(
    model: ModelLike,
    scenario: str | PathLike[str] | Source | None = None,
    data: Any = None,
    *,
    model_args: dict[str, Any] | None = None,
    model_python: str | PathLike[str] | None = None,
    model_timeout: float | None = None,
    batch_size: int | None = None,
    history: int = DEFAULT_HISTORY_STEPS,
    horizon: int = DEFAULT_HORIZON_STEPS,
    strict: bool = True,
) -> list[ContractCheck]:
    """Check that a model satisfies the contract, and measure its speed. docs/models.md lists the checks.

    Args:
        model: a world model, or any value of `--model`.
        scenario: the scenario that supplies the scenes, by default `paper`.
        data: a driving log that supplies them instead, as for `open_source`.
        model_args: keywords for a plug-in's class or factory.
        model_python: the interpreter in which to run a plug-in.
        model_timeout: the maximum duration of one call of the model, in s.
        batch_size: the maximum number of scene-plan pairs in one call of the model.
        history: the number of states in a history.
        horizon: the number of states in a plan.
        strict: whether a failed check raises `InputError`, whose message gives the fix.

    Returns:
        The result of each check.
    """
    source = open_source(scenario, data)
    pythons = split_names(model_python, "model_python")
    check_recipients([name for name, _ in pythons], split_names([model], "model"), "model_python")
    (request,) = create_requests([model], model_args, pythons, batch_size, model_timeout)
    loaded_model = load_model(request, References(source, horizon))
    names = source.names("val")[: 4 * _CHECKED_SCENE_COUNT]
    scenes = source.build(names[: limit_batch_size(source, names, len(names))])
    takeover_s = source.config.takeover_time_s
    is_long_enough = Simulator.is_long_enough(scenes, takeover_s, history, horizon)
    if is_long_enough.any():
        scenes = scenes.take(np.flatnonzero(is_long_enough))
    checks = run_contract_checks(
        loaded_model, Simulator(scenes, takeover_s, history, horizon, count_past_ticks(loaded_model, history))
    )
    failures = [f"{check.check}: {check.detail}" for check in checks if check.outcome == "failed"]
    if strict and failures:
        raise InputError(f"model {loaded_model.name} violates the contract. {'. '.join(failures)}")
    return checks
