"""`leaksim/WorldModel-v0`, compared with `leaksim/Sim-v0` and with analytic motion."""

import gymnasium as gym
import numpy as np
import pytest

from leaksim.errors import InputError, PluginError
from leaksim.models import ConstantVelocity, Oracle, Prediction
from tests.envs.helpers import SIM_ENV_ID, WORLD_MODEL_ENV_ID, TwoModeModel, are_identical, run_random_actions
from tests.helpers import PlantedLeakModel, create_steady_road

LEAD = '{ name = "lead", script = "same", speed = 10, station = 40 }'
NEIGHBOUR = '{ name = "neighbour", script = "same", speed = 10, station = 20, offset = 3.5 }'


class RecordingModel:
    """Predicts constant velocity plus `shift` in m, and records the inputs of each call."""

    def __init__(self, shift=0.0):
        self.shift, self.calls = shift, []

    def predict(self, history, plans):
        self.calls.append((history, plans))
        return ConstantVelocity().predict(history, plans) + self.shift


def create_steady_env(model, vehicles=(LEAD, NEIGHBOUR)):
    env = gym.make(WORLD_MODEL_ENV_ID, model=model, scenario=create_steady_road(vehicles)).unwrapped
    env.reset(seed=0)
    return env


def get_positions(env):
    """Return the world positions [B, N, 2] of the agents of `env`, the ego first."""
    states = env.simulator.state.agent_states
    return np.stack([states["x"], states["y"]], axis=-1)


@pytest.mark.parametrize("scenario", ["paper", "cut-in", "bend", "crosswalk"])
@pytest.mark.parametrize("options", [None, {"scene": "val-00001"}])
def test_oracle_follows_true_simulator(scenario, options):
    true_envs = gym.make_vec(SIM_ENV_ID, 16, scenario=scenario)
    envs = gym.make_vec(WORLD_MODEL_ENV_ID, 16, scenario=scenario, model="oracle")
    assert are_identical(envs.reset(seed=0, options=options), true_envs.reset(seed=0, options=options))
    is_active = np.ones(16, bool)
    for actions in np.random.default_rng(0).uniform(-1, 1, (8, 16, 2)):
        _, rewards, terminated, *_ = envs.step(actions)
        _, true_rewards, true_terminated, *_ = true_envs.step(actions)
        np.testing.assert_allclose(get_positions(envs)[is_active], get_positions(true_envs)[is_active], atol=1e-6)
        np.testing.assert_allclose(rewards[is_active], true_rewards[is_active], atol=0.21)  # one near-miss tick
        assert (terminated == true_terminated)[is_active].all()
        is_active &= ~terminated
    assert is_active.sum() >= 8


@pytest.mark.parametrize(("control", "acceleration"), [(-0.5, -4.0), (0.0, 0.0), (0.5, 2.0)])
def test_planted_leak_moves_only_the_lead(control, acceleration):
    env = create_steady_env(PlantedLeakModel(0.6))
    initial_positions = get_positions(env)[0, 1:]
    env.step([control, 0])
    expected = [[5 + 0.6 * 0.5 * acceleration * 0.5**2, 0], [5, 0]]
    np.testing.assert_allclose(get_positions(env)[0, 1:] - initial_positions, expected, atol=1e-9)


def test_model_receives_action_held_over_horizon():
    env = create_steady_env(model := RecordingModel())
    env.step([-0.25, 0.4])  # -2 m/s², and 0.3 m per step up to the offset limit of 1 m
    ((_, plans),) = model.calls
    times_s = 0.5 * np.arange(1, 7)
    np.testing.assert_allclose(plans[0, 0, :, 0], 10 * times_s - times_s**2)
    np.testing.assert_allclose(plans[0, 0, :, 1], [0.3, 0.6, 0.9, 1, 1, 1])


def test_each_step_calls_model_once_for_the_batch():
    envs = gym.make_vec(WORLD_MODEL_ENV_ID, 5, model=(model := RecordingModel()))
    envs.reset(seed=0)
    run_random_actions(envs, 2)
    assert [plans.shape for _, plans in model.calls] == [(5, 1, 6, 3)] * 2


def test_predicted_motion_of_parked_agent_causes_crash():
    env = create_steady_env(RecordingModel([0, 0.5]), ['{ name = "parked", station = 32, offset = -3.6 }'])
    outputs = [env.step([0, 0]) for _ in range(3)]  # the agent moves left by 0.5 m, 1 m and 1.5 m
    assert [terminated for _, _, terminated, _, _ in outputs] == [False, False, True]


def test_speed_follows_parabola_through_predicted_positions():
    env = create_steady_env(RecordingModel([-1.0, 0]))  # a second difference of -1 m is -4 m/s²
    observation, *_ = env.step([0, 0])
    assert observation[6] * 10 == pytest.approx(-4 * 0.7)  # from the middle of the last step to that of the last tick


def test_predicted_headings_are_applied():
    class TurningModel:
        def predict(self, history, plans):
            positions = ConstantVelocity().predict(history, plans)[:, :, None]
            return Prediction(positions, headings=np.full(positions.shape[:-1], 0.3))

    env = create_steady_env(TurningModel())
    env.step([0, 0])
    np.testing.assert_allclose(env.history().agents[0, :, -1, 2], 0.3)


@pytest.mark.parametrize(("is_marginal", "expected_joint_fraction"), [(True, 0.25**2), (False, 0.25)])
def test_modes_are_sampled_with_their_probabilities(is_marginal, expected_joint_fraction):
    scenario = create_steady_road([LEAD, NEIGHBOUR])
    envs = gym.make_vec(WORLD_MODEL_ENV_ID, 1000, model=TwoModeModel(is_marginal), scenario=scenario)
    envs.reset(seed=0)
    envs.step(np.zeros((1000, 2)))
    is_shifted = get_positions(envs)[:, 1:, 1] > [0.05, 3.55]
    assert is_shifted.mean(axis=0) == pytest.approx([0.25, 0.25], abs=0.04)
    assert is_shifted.all(axis=1).mean() == pytest.approx(expected_joint_fraction, abs=0.04)


def test_model_with_declared_rate_receives_recorded_ticks_after_each_reset():
    model = RecordingModel()
    model.dt_s, model.history_steps = 0.1, 11
    env = create_steady_env(model)
    for _ in range(2):
        env.step([-0.5, 0])
        env.step([0, 0])
        history, plans = model.calls[-1]
        assert plans.shape == (1, 1, 30, 3)
        np.testing.assert_allclose(np.diff(history.ego[0, -6:, 0]), [0.98, 0.94, 0.9, 0.86, 0.82])
        np.testing.assert_allclose(get_positions(env)[0, 1], [40 + 10 * 2.5, 0], atol=1e-9)
        env.reset()


def test_plugin_spec_matches_model_object():
    envs = [create_steady_env(model) for model in ("tests.envs.helpers:TwoModeModel", TwoModeModel())]
    assert are_identical(*(run_random_actions(env, 10) for env in envs))


def test_invalid_prediction_or_action_raises_and_leaves_state_unchanged():
    env = create_steady_env(model := RecordingModel(np.nan))
    with pytest.raises(PluginError, match=r"model RecordingModel returned NaN.* agent lead .*sampled-"):
        env.step([0, 0])
    with pytest.raises(InputError, match="an action must be finite"):
        env.step([np.nan, 0])
    model.shift = 0.0
    assert are_identical(run_random_actions(env), run_random_actions(create_steady_env(RecordingModel())))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "requires a world model"), ({"model": "casual"}, "causal"), ({"model": "causal", "model_seed": -1}, "seed")],
)
def test_invalid_model_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        gym.make(WORLD_MODEL_ENV_ID, **settings)


def test_ground_truth_is_unavailable():
    env = create_steady_env("constant-velocity")
    for query in (env.true_futures, lambda: env.act(Oracle())):
        with pytest.raises(InputError, match="requires ground truth"):
            query()
