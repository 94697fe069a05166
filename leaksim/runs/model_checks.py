"""Preparation of a user's model for a run: the contract checks, and averaging of a sampler's draws."""

from dataclasses import dataclass, field
from numbers import Integral

from leaksim.errors import InputError
from leaksim.models import WorldModel, bind_simulator, wrap_with_validation
from leaksim.models.conformance import enforce_contract, select_checked_frame
from leaksim.models.protocol import is_builtin_model
from leaksim.models.sampling import MAX_AUTOMATIC_DRAWS, AveragedSampler, compute_required_draws, measure_divergence
from leaksim.runs.selection import SceneSelection
from leaksim.scenes import SceneBatch
from leaksim.units import TICKS_PER_DECISION

_MIN_NOTED_STALE_FRACTION = 0.05


def _describe_sampling(divergence_m: float, draw_count: int) -> str | None:
    """Return the note on a model with `divergence_m` that is averaged over `draw_count` draws, if it needs one."""
    required_count = compute_required_draws(divergence_m)
    clauses = []
    if required_count > 1:
        clauses.append(f"its draws differ by {divergence_m:.2f} m between nearly equal plans")
    if draw_count > 1:
        clauses.append(f"each prediction is the mean of {draw_count} draws")
    if draw_count < required_count:
        clauses.append(f"use the same noise for every plan, or pass --draws {required_count} to average it out")
    return "; ".join(clauses) or None


def _describe_upsampling(scenes: SceneBatch) -> list[str]:
    """Return the note for an upsampled model, if the rows of `scenes` are often over a tick old at a decision."""
    decision_ages = scenes.observation_ages[:, : scenes.agent_params["last_tick"][:, 0].min() + 1 : TICKS_PER_DECISION]
    if not decision_ages.size or (fraction := (decision_ages > 1).mean()) < _MIN_NOTED_STALE_FRACTION:
        return []
    return [
        f"at {fraction:.0%} of decisions the log's newest row is over 0.1 s old, and its input is extrapolated from "
        "that row; a model at 2 Hz gets states interpolated toward the next row, so errors are not comparable"
    ]


def prepare_model(
    model: WorldModel, selection: SceneSelection, draws: int | None, allow_noise: bool = False
) -> tuple[WorldModel, list[str]]:
    """Check a user's model against the contract, and average it if it is a sampler whose draws diverge between plans.

    Args:
        model: the model, before any repair or dose wraps it. A built-in model is returned unchanged.
        selection: the scenes on which it is checked. It is configured for the model's rate.
        draws: the number of draws to average. None selects the number that the model needs, if that is at most
            `MAX_AUTOMATIC_DRAWS`.
        allow_noise: whether a model that needs more gets one draw, for a study that tests its results against noise.

    Returns:
        The model to evaluate, and notes for the run.

    Raises:
        PluginError: if the model violates the contract. The message names the probable cause.
        InputError: if it needs more draws, unless `draws` or `allow_noise` is given.
    """
    if draws is not None and not (isinstance(draws, Integral) and draws >= 1):
        raise InputError(f"--draws must be an integer of at least 1, not {draws}")
    if is_builtin_model(model):
        return model, []
    selection.support_models(model := wrap_with_validation(model))
    simulator = selection.create_sample_simulator()
    history = select_checked_frame(simulator)
    bound_model = wrap_with_validation(bind_simulator(model, simulator))
    warnings = enforce_contract(bound_model, history, simulator.horizon)
    if model.rate and not model.rate.is_on_decision_grid:
        warnings += _describe_upsampling(simulator.scenes)
    divergence_m = measure_divergence(bound_model, history, simulator.horizon)
    if draws is None:
        required_count = compute_required_draws(divergence_m)
        draws = required_count if required_count <= MAX_AUTOMATIC_DRAWS else 1
        if draws < required_count and not allow_noise:
            raise InputError(
                f"model {model.name}: {_describe_sampling(divergence_m, draws)}; --draws 1 accepts that noise"
            )
    notes = [f"model {model.name}: {note}" for note in (*warnings, _describe_sampling(divergence_m, draws)) if note]
    return (AveragedSampler(model, int(draws)) if draws > 1 else model), notes


@dataclass(frozen=True)
class ModelPreparer:
    """Calls `prepare_model` with its other fields on each model that a study loads, and collects the `notes`."""

    selection: SceneSelection
    draws: int | None
    allow_noise: bool = False
    notes: list[str] = field(default_factory=list)

    def __call__(self, model: WorldModel) -> WorldModel:
        prepared, notes = prepare_model(model, self.selection, self.draws, self.allow_noise)
        self.notes.extend(note for note in notes if note not in self.notes)
        return prepared
