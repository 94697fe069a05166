"""Models that declare `dt_s` and `history_steps`."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.errors import PluginError
from leaksim.models import ConstantVelocity, GComputation, check_world_model, wrap_with_validation
from leaksim.models.rates import resample_plans
from leaksim.plans import constant_acceleration
from leaksim.rollout import RolloutConfig
from leaksim.scenes import open_source
from leaksim.sim import Simulator
from tests.helpers import create_paper_simulator
from tests.models.multimodal import RateLeakModel, extrapolate


class RecordingModel(RateLeakModel):
    def __init__(self, *arguments, **keywords):
        super().__init__(0.0, *arguments, **keywords)
        self.inputs = []

    def predict(self, history, plans):
        self.inputs.append((history, plans))
        return super().predict(history, plans)


def create_simulator(source, model):
    return (
        RolloutConfig.create(source.config).support_models(model).create_simulator(source.build(source.names("val", 2)))
    )


def query_model(model, simulator):
    history = simulator.history()
    return wrap_with_validation(model).predict(history, constant_acceleration(history, [1.0]).poses(history))


def test_history_holds_the_simulated_ticks():
    source, model = open_source("paper"), RecordingModel(0.1, 31)
    query_model(model, create_simulator(source, model))
    ((history, plans),) = model.inputs
    assert plans.shape[2] == 30 and history.tick_record is None
    assert history.valid[0, 0].tolist() == history.ego_valid[0].tolist() == [False] * 10 + [True] * 21
    reference = create_paper_simulator(2)
    for tick in range(21):
        reference.rewind(tick)
        expected_x = reference.state.agent_states["x"][:, :2] - history.pose[:, :1]
        np.testing.assert_allclose(np.c_[history.ego[:, 10 + tick, 0], history.agents[:, 0, 10 + tick, 0]], expected_x)
    np.testing.assert_allclose(np.diff(history.ego[0, :12, 0], 2), 0, atol=1e-9)


def test_recording_every_tick_does_not_change_the_ordinary_history():
    plain, recording = create_paper_simulator(2), create_paper_simulator(2, past_ticks=31)
    for _ in range(12):
        for simulator in (plain, recording):
            simulator.step(constant_acceleration(simulator.history(), [-0.5], [0.5]))
        for name in ("ego", "agents", "valid", "pose"):
            np.testing.assert_array_equal(getattr(recording.history(), name), getattr(plain.history(), name))
    np.testing.assert_array_equal(recording.history().tick_record.agents[:, :, -16::5], plain.history().agents)
    assert recording.history().tick_record.valid.all()


@given(st.floats(-8, 4), st.floats(-1, 1))
def test_upsampled_plan_is_the_trajectory_that_the_ego_drives(acceleration, offset):
    simulator = create_paper_simulator(1, past_ticks=31)
    history = simulator.history()
    plans = constant_acceleration(history, [acceleration], [offset], horizon=4)
    upsampled = resample_plans(history, plans.poses(history), 0.1)[0, 0]
    for step in range(4):
        progress = plans.progress[..., step : step + 1] - (plans.progress[..., step - 1 : step] if step else 0)
        simulator.state.episodes["is_done"] = False
        simulator.step(type(plans)(progress, plans.offset[..., step : step + 1]))
    driven = simulator.state.pose_history[0, np.arange(21, 41) % 31, 0, :2] - history.pose[0, :2]
    np.testing.assert_allclose(upsampled[:, :2], driven, atol=1e-6)


def create_log(phase_s, change_time_s):
    """Return a 2 Hz log whose agent is logged `phase_s` after each decision, and swerves after `change_time_s`."""
    ego_times_s = np.arange(0, 12.1, 0.5)
    times_s = ego_times_s[:-1] + phase_s
    changes_m = np.maximum(times_s - change_time_s, 0) if np.isfinite(change_time_s) else 0 * times_s
    tracks = [
        pd.DataFrame({"track": "ego", "time": ego_times_s, "x": 8 * ego_times_s, "y": 0.0}),
        pd.DataFrame({"track": "a", "time": times_s, "x": 30 + 8 * times_s + 2 * changes_m, "y": 0.5 * changes_m}),
    ]
    return open_source(None, pd.concat(tracks).assign(heading=0.0, length=4.5, width=1.9))


@pytest.mark.parametrize("phase_s", [0.0, 0.001, 0.23, 0.499])
@pytest.mark.parametrize("is_repaired", [False, True])
def test_no_logged_row_after_the_present_reaches_an_upsampled_model(phase_s, is_repaired):
    inputs = []
    for change_time_s in (np.inf, 3.0):
        model = RecordingModel()
        wrapper = GComputation(model) if is_repaired else model
        simulator = create_simulator(create_log(phase_s, change_time_s), wrapper)
        while simulator.history().time[0] < 3.0:
            simulator.step()
        query_model(wrapper, simulator)
        inputs.append(np.array([history.agents for history, _ in model.inputs]))
    np.testing.assert_allclose(inputs[1], inputs[0], atol=1e-9)
    np.testing.assert_allclose(inputs[0][0, 0, 0, :, 0], 30 + 0.8 * np.arange(-10, 1), atol=1e-6)


@pytest.mark.parametrize(("dt_s", "history_steps"), [(0.5, 2), (0.5, 9), (1.0, 2), (0.4, None), (0.08, 5)])
def test_constant_velocity_is_the_same_at_every_rate(dt_s, history_steps):
    model = RateLeakModel(0.0, dt_s, history_steps)
    simulator = create_simulator(create_log(0.0, np.inf), model)
    np.testing.assert_allclose(query_model(model, simulator), query_model(ConstantVelocity(), simulator), atol=1e-6)


def test_agent_that_has_no_logged_row_yet_stays_in_position():
    table = pd.DataFrame({"track": "ego", "time": np.arange(0, 12.1, 0.5)}).eval("x = 8 * time")
    late_track = table[table["time"] > 1.2].assign(track="a").eval("time = time + 0.43").eval("x = 30 + 8 * time")
    source = open_source(None, pd.concat([table, late_track]).assign(y=0.0, heading=0.0, length=4.5, width=1.9))
    model = RecordingModel()
    simulator = Simulator(source.build(source.names("val")), 2.0, past_ticks=11)
    positions = query_model(model, simulator)
    assert not model.inputs[0][0].valid.any()
    np.testing.assert_allclose(positions[0, 0, 0], np.tile([30.0, 0.0], (6, 1)), atol=1e-6)


def test_environment_records_ticks_for_a_model_that_needs_them():
    env, model = gym.make("leaksim:leaksim/Sim-v0").unwrapped, RecordingModel(0.1, 41)
    env.reset(seed=0)
    for _ in range(5):
        env.step(env.act(model))
    assert model.inputs[-1][0].valid.all()


@pytest.mark.parametrize("declaration", [{"dt_s": 10}, {"dt_s": "0.1"}, {"history_steps": 1}, {"history_steps": 500}])
def test_invalid_declaration_is_rejected(declaration):
    with pytest.raises(PluginError, match=f"{next(iter(declaration))} must be"):
        wrap_with_validation(RateLeakModel(**declaration))


def test_check_detects_a_model_that_reads_states_before_the_scene():
    class UnmaskedModel(RateLeakModel):
        def predict(self, history, plans):
            return (
                extrapolate(history, plans.shape[2]).repeat(plans.shape[1], 1) + 0.01 * history.agents[:, :, 14].sum()
            )

    assert check_world_model(RateLeakModel())
    outcomes = {check.check: check.outcome for check in check_world_model(UnmaskedModel(0, 0.1, 23 + 12), strict=False)}
    assert outcomes["padded slots"] == "failed"
