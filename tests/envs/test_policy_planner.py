"""`PolicyPlanner`, compared with the same policy in the environments."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from leaksim.envs import PolicyPlanner, compute_observations
from leaksim.errors import InputError, PluginError
from leaksim.models import ConstantVelocity
from leaksim.planning import SamplingPlanner
from leaksim.rollout import RolloutConfig, query_planner, run_closed_loop
from leaksim.scenes import open_source
from leaksim.studies import logs, sweep
from tests.envs.helpers import REPLAY_ENV_ID, SIM_ENV_ID


def select_continuous_actions(observations):
    """Follow the lead with a gain high enough to brake hard, and weave."""
    longitudinal = 3 * observations[:, 5] - observations[:, 0] + observations[:, 6] + 0.5 * observations[:, 2]
    return np.column_stack([longitudinal.clip(-1, 0.3), 0.4 * np.sin(20 * observations[:, 0])])


def select_discrete_actions(observations):
    return np.where(observations[:, 5] < 0.4, 9, 3) + (observations[:, 3] < 0)


class ObservationRecorder:
    def __init__(self):
        self.observations = []

    def __call__(self, observations):
        self.observations.append(observations)
        return select_continuous_actions(observations)


def pair_observations(envs, neighbours=8):
    """Return the adapter's and the environment's observations [steps, D] along one episode in each of `envs`."""
    recorder, expected = ObservationRecorder(), []
    planner, rollout_config = PolicyPlanner(recorder, neighbours), RolloutConfig.create(envs.source.config)
    observations, _ = envs.reset(seed=0)
    has_ended = np.zeros(envs.num_envs, bool)
    while not has_ended.all():
        if len(episode_indices := envs.simulator.get_active_episode_indices()):
            query_planner(envs.simulator, ConstantVelocity(), planner, rollout_config)
            expected.append(observations[episode_indices])
        observations, _, terminated, truncated, _ = envs.step(select_continuous_actions(observations))
        has_ended |= terminated | truncated
    return np.concatenate(recorder.observations), np.concatenate(expected)


@pytest.mark.parametrize(
    ("scenario", "neighbours"), [("paper", 8), ("bend", 0), ("crossing", 3), ("crosswalk", 8), ("dense", 40)]
)
def test_observations_equal_those_of_scenario_env(scenario, neighbours):
    envs = gym.make_vec(SIM_ENV_ID, 3, scenario=scenario, neighbours=neighbours)
    actual, expected = pair_observations(envs, neighbours)
    assert len(actual) > 30
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


def test_observations_equal_those_of_replay_env(env_cases):
    env_id, settings = env_cases["replay"]
    np.testing.assert_allclose(*pair_observations(gym.make_vec(env_id, 3, **settings)), rtol=0, atol=1e-6)


def test_first_velocity_of_logged_track_is_hidden():
    tracks = logs("paper", 1, "val")
    is_removed = (tracks["track"] == "lead") & (tracks["time"] < 4.99)
    envs = gym.make_vec(REPLAY_ENV_ID, 1, data=tracks[~is_removed])
    actual, expected = pair_observations(envs)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    step = np.argmax(expected[:, 5] < 2)  # the lead has just appeared
    # Its relative speed as the lead, and its relative velocity as a neighbour, are those of a stationary agent.
    assert expected[step, [6, 43, 44]] == pytest.approx([-expected[step, 0], -expected[step, 0], 0], abs=0.02)
    assert step > 0 and expected[step + 1, 6] + expected[step + 1, 0] > 0.3


@pytest.mark.parametrize(
    ("scenario", "actions", "policy"),
    [("paper", "continuous", select_continuous_actions), ("cut-in", "discrete", select_discrete_actions)],
)
def test_sweep_drives_same_episodes_as_env(scenario, actions, policy):
    episodes = sweep(
        scenario=scenario,
        planner=PolicyPlanner(policy),
        model="constant-velocity",
        k=[1],
        baselines=False,
        episodes=4,
        workers=1,
    ).episodes.drop_duplicates("scene")
    assert episodes["hard_brakes"].sum() > 0
    env = gym.make(SIM_ENV_ID, scenario=scenario, actions=actions)
    for episode in episodes.to_dict("records"):
        observation, info = env.reset(options={"scene": episode["scene"]})
        infos, is_done = [info], False
        while not is_done:
            observation, _, terminated, truncated, info = env.step(policy(observation[None])[0])
            infos.append(info)
            is_done = terminated or truncated
        assert {info["scene"] for info in infos} == {episode["scene"]}
        for key in ("hard_brakes", "progress", "near_miss_steps", "crash_at_fault", "crash_other"):
            assert sum(info[key] for info in infos) == pytest.approx(episode[key], abs=1e-4), key


def test_safety_flags_are_those_of_sampling_planner():
    envs = gym.make_vec(SIM_ENV_ID, 4)
    envs.reset(seed=0)
    planner, flags = PolicyPlanner(lambda observations: np.tile([1.0, 0.0], (len(observations), 1))), []
    arguments = envs.simulator, ConstantVelocity()
    while len(envs.simulator.get_active_episode_indices()):
        decision, expected = (
            query_planner(*arguments, queried_planner, RolloutConfig.create(envs.source.config))[1]
            for queried_planner in (planner, SamplingPlanner())
        )
        assert decision.safe.any(axis=1).tolist() == expected.safe.any(axis=1).tolist()
        flags.extend(decision.safe.any(axis=1))
        envs.simulator.step(decision.plans.select(decision.chosen))
    assert set(flags) == {False, True}


class StubAgent:
    """Has the interface of a stable-baselines3 model with two neighbours."""

    observation_space = gym.spaces.Box(-10, 10, (31,))

    def predict(self, observations, deterministic=False):
        assert deterministic
        assert observations.shape[1:] == (31,)
        return select_continuous_actions(observations), None


def test_model_determines_neighbour_count():
    env = gym.make(SIM_ENV_ID).unwrapped
    observation, _ = env.reset(seed=0)
    expected = select_continuous_actions(observation[None])[0]
    np.testing.assert_allclose(env.act("constant-velocity", PolicyPlanner(StubAgent())), expected, atol=1e-5)
    with pytest.raises(InputError, match=r"shape \(31,\), but neighbours=8 gives \(85,\)"):
        PolicyPlanner(StubAgent(), neighbours=8)


def test_stable_baselines3_model_acts_as_in_env():
    sb3 = pytest.importorskip("stable_baselines3")
    env = gym.make(SIM_ENV_ID, neighbours=3).unwrapped
    normalizer = sb3.common.vec_env.VecNormalize(sb3.common.vec_env.DummyVecEnv([lambda: env]))
    normalizer.obs_rms.mean += 1.0
    agent = sb3.PPO("MlpPolicy", normalizer, seed=0, device="cpu")
    observation, _ = env.reset(seed=0)
    expected, _ = agent.predict(normalizer.normalize_obs(observation), deterministic=True)
    planner = pickle.loads(pickle.dumps(PolicyPlanner(agent)))
    np.testing.assert_allclose(env.act("constant-velocity", planner), expected, atol=1e-6)
    sampled_actions = [env.act("constant-velocity", PolicyPlanner(agent, deterministic=False)) for _ in range(2)]
    assert np.array_equal(*sampled_actions)
    assert np.abs(sampled_actions[0] - expected).max() > 0.01


@pytest.mark.parametrize(
    ("actions", "message"),
    [([[np.nan, 0.0]], "must be finite"), ([0.0, 0.0], r"shape \(1, 2\)"), ([15], "from 0 to 14")],
)
def test_invalid_actions_are_rejected(actions, message):
    source = open_source()
    planner = PolicyPlanner(lambda _: actions)
    with pytest.raises(PluginError, match=f"planner policy .*{message}"):
        run_closed_loop(source.build(["val-00000"]), RolloutConfig.create(source.config), ConstantVelocity(), planner)


def test_invalid_arguments_are_rejected():
    with pytest.raises(InputError, match="policy must be"):
        PolicyPlanner("ppo.zip")
    with pytest.raises(InputError, match="deterministic=False"):
        PolicyPlanner(select_continuous_actions, deterministic=False)
    env = gym.make(SIM_ENV_ID).unwrapped
    env.reset()
    task = RolloutConfig.create(env.source.config).create_task(env.simulator, np.arange(1))
    with pytest.raises(InputError, match="measurements is None"):
        compute_observations(env.history(), task)
