"""The contract checks and the averaging of samplers that precede a run."""

import numpy as np
import pytest

from leaksim.errors import InputError, PluginError
from leaksim.geometry import transform_from_frame, transform_to_frame
from leaksim.models import ConstantVelocity, FromFunction, Oracle, PastOnly, load_dose_models, load_model
from leaksim.models.protocol import is_builtin_model
from leaksim.models.sampling import AveragedSampler, get_draw_count, measure_divergence
from leaksim.runs.arm_loading import load_arms
from leaksim.runs.config import ComparedModelsConfig, EpisodeConfig
from leaksim.runs.model_checks import ModelPreparer, prepare_model
from leaksim.runs.selection import select_scenes
from leaksim.scenes import list_builtin_scenarios, open_source
from leaksim.studies import decide, judged, logs, policy, sweep
from tests.helpers import PlantedLeakModel
from tests.models.helpers import PAPER_REFERENCES, FaultInjectionModel


def create_selection(scenario=None, data=None):
    return select_scenes(open_source(scenario, data), EpisodeConfig(episodes=None if data is not None else 10))


@pytest.fixture(scope="module")
def selection():
    return create_selection()


class SeededSampler:
    """Adds seeded noise of `scale_m` that is independent between plans, unless `shares_noise`."""

    def __init__(self, scale_m, shares_noise=False):
        self.scale_m, self.shares_noise, self.query_count = scale_m, shares_noise, 0

    def predict(self, history, plans):
        self.query_count += plans.shape[0] * plans.shape[1]
        prediction = ConstantVelocity().predict(history, plans)
        shape = (1 if self.shares_noise else plans.shape[1], *prediction.shape[2:])
        noise = np.array([np.random.default_rng(seed).normal(0, self.scale_m, shape) for seed in history.seed])
        return prediction + noise * np.linspace(0, 1, plans.shape[2])[:, None]


class FutureFrameModel:
    def predict(self, history, plans):
        prediction = ConstantVelocity().predict(history, plans)
        return transform_to_frame(prediction.swapaxes(2, 3), plans).swapaxes(2, 3)


def get_current_positions(history):
    return history.agents[:, None, :, -1:, :2]


def add_unseeded_noise_to_one_agent(prediction, history):
    prediction[:, :, 0] += np.random.default_rng().normal(0, 0.2, prediction[:, :, 0].shape)
    return prediction


VIOLATIONS = {
    "is zero": lambda prediction, history: 0 * prediction,
    "same predicted positions": lambda prediction, history: np.full_like(prediction, 7.0),
    "right, forward": lambda prediction, history: prediction[..., ::-1] * (-1, 1),
    "world frame": lambda prediction, history: transform_from_frame(prediction, history.pose),
    "displacements": lambda prediction, history: prediction - get_current_positions(history),
    "feet": lambda prediction, history: prediction / 0.3048,
    "scaled by 0.02": lambda prediction, history: prediction / 50,
    "the present": lambda prediction, history: prediction - 0.5 * history.velocity()[:, None, :, None],
    "repeatability.*history.seed": add_unseeded_noise_to_one_agent,
    "padded slots.*history.valid": lambda prediction, history: (
        prediction + 0.1 * history.size.max(axis=(1, 2)).reshape(-1, 1, 1, 1, 1)
    ),
    "independence of rows.*scene": lambda prediction, history: prediction + 0.1 * len(history),
    "independence of rows.*plan": lambda prediction, history: prediction + 0.1 * prediction.shape[1],
}


@pytest.mark.parametrize("expected_message", VIOLATIONS)
def test_violation_stops_the_run_and_reports_the_cause(expected_message, selection):
    with pytest.raises(PluginError, match=f"^model FaultInjectionModel fails .*{expected_message}") as error_info:
        prepare_model(FaultInjectionModel(VIOLATIONS[expected_message]), selection, None)
    assert "\n" not in str(error_info.value)


def test_future_ego_frame_is_identified(selection):
    with pytest.raises(PluginError, match="future ego frame"):
        prepare_model(FutureFrameModel(), selection, None)


def test_wrong_axes_are_identified_on_a_log():
    selection = create_selection(data=logs(episodes=3, split="val"))
    with pytest.raises(PluginError, match="right, forward"):
        prepare_model(FaultInjectionModel(VIOLATIONS["right, forward"]), selection, None)


def test_subclass_of_a_builtin_model_is_checked(selection):
    class SwappedModel(ConstantVelocity):
        def predict(self, history, plans):
            return super().predict(history, plans)[..., ::-1]

    with pytest.raises(PluginError, match="swapped"):
        prepare_model(SwappedModel(), selection, None)


class PrivilegedModel:
    privileged = True

    def predict(self, history, plans):
        return Oracle().predict(history, plans)


def add_rounding_noise(prediction, history):
    return (prediction + np.random.default_rng().uniform(-0.025, 0.025, prediction.shape)).astype(np.float16)


@pytest.mark.parametrize("scenario", list_builtin_scenarios())
def test_conforming_models_get_no_note_in_any_scenario(scenario):
    selection = create_selection(scenario)
    for model in (
        PlantedLeakModel(3),
        PrivilegedModel(),
        SeededSampler(1.0, shares_noise=True),
        FaultInjectionModel(add_rounding_noise),
    ):
        prepared, notes = prepare_model(model, selection, None)
        assert (get_draw_count(prepared), notes) == (1, [])


@pytest.mark.parametrize("scenario", ["paper", "dense"])
@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda prediction, history: get_current_positions(history) + 0 * prediction,
        lambda prediction, history: 0.5 * (get_current_positions(history) + prediction),
        lambda prediction, history: prediction + np.array([0, 200]),
    ],
    ids=["stationary", "half-speed", "displaced"],
)
def test_inaccurate_model_gets_a_note_and_is_not_blocked(inject_fault, scenario):
    _, (note,) = prepare_model(FaultInjectionModel(inject_fault), create_selection(scenario), None)
    assert "from constant velocity" in note


def test_model_with_own_inputs_gets_no_added_slots(selection):
    slot_counts = set()
    model = FaultInjectionModel(lambda prediction, history: slot_counts.add(prediction.shape[2]) or prediction)
    model.own_inputs = True
    assert prepare_model(model, selection, None)[0].own_inputs
    assert len(slot_counts) == 1


def test_function_that_modifies_its_input_is_not_blocked(selection):
    def predict_from_rear_axle(scene, plan):
        scene.ego[:, 0] += 0.5
        return np.repeat(scene.agents[:, -1:, :2] + scene.ego[-1, :2], len(plan), axis=1)

    assert get_draw_count(prepare_model(FromFunction(predict_from_rear_axle), selection, None)[0]) == 1


def test_builtin_model_is_unchanged(selection):
    model = load_model("whole-plan", PAPER_REFERENCES)
    assert prepare_model(model, selection, 4) == (model, [])


def test_divergent_sampler_is_averaged_within_the_documented_query_count(selection):
    sampler = SeededSampler(0.3)
    prepared, (note,) = prepare_model(sampler, selection, None)
    assert sampler.query_count <= 235
    assert f"mean of {prepared.draw_count} draws" in note and "--draws" not in note
    assert not is_builtin_model(prepared)
    history = selection.create_sample_simulator().history()
    assert 0.9 < measure_divergence(sampler, history, 6) / (0.3 * np.sqrt(2)) < 1.5  # a maximum is biased upward
    assert measure_divergence(prepared, history, 6) < 0.15


def test_very_noisy_sampler_is_averaged_only_on_request(selection):
    prepared, (note,) = prepare_model(SeededSampler(1.0), selection, None, allow_noise=True)
    assert get_draw_count(prepared) == get_draw_count(prepare_model(SeededSampler(1.0), selection, 1)[0]) == 1
    required_count = int(note.split("--draws ")[1].split()[0])
    with pytest.raises(InputError, match=f"--draws {required_count} to average"):
        prepare_model(SeededSampler(1.0), selection, None)
    prepared, (note,) = prepare_model(SeededSampler(1.0), selection, required_count)
    assert get_draw_count(prepared) == required_count > 32
    assert "--draws" not in note


@pytest.mark.parametrize("study", [sweep, policy, decide, judged])
def test_every_study_rejects_a_wrong_frame_and_a_very_noisy_sampler(study):
    with pytest.raises(PluginError, match="frame"):
        study(model=FutureFrameModel(), episodes=10, progress=False)
    with pytest.raises(InputError, match="--draws 1 accepts"):
        study(model=SeededSampler(1.0), episodes=10, progress=False)


@pytest.mark.parametrize("draws", [0, -1, 2.5])
def test_invalid_draw_count_is_rejected(draws, selection):
    with pytest.raises(InputError, match="--draws"):
        prepare_model(ConstantVelocity(), selection, draws)


def test_repairs_and_doses_wrap_the_average(selection):
    preparer = ModelPreparer(selection, 3)
    config = ComparedModelsConfig(SeededSampler(0.1), repair="past-only")
    _, repaired_arm = load_arms(config, PAPER_REFERENCES, preparer)
    causal, leaky = load_dose_models(SeededSampler(0.1), None, PAPER_REFERENCES, prepare=preparer)
    assert isinstance(leaky, AveragedSampler) and causal.model.model is leaky
    assert isinstance(repaired_arm.model, PastOnly)
    assert selection.fingerprint_model(repaired_arm.model)["draws"] == 3
    assert len(preparer.notes) == 1
