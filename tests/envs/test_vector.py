"""The vector environment, compared with Gymnasium's generic vector environments."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity
from tests.envs.helpers import SIM_ENV_ID, are_identical, run_random_actions


@pytest.mark.parametrize("case", ["paper", "discrete", "replay", "oracle", "modes", "mixture", "mixed modes"])
@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_vector_env_is_identical_to_sync_vector_env(case, autoreset_mode, env_cases):
    env_id, settings = env_cases[case]
    envs = gym.make_vec(env_id, 3, autoreset_mode=autoreset_mode, **settings)
    sync_envs = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": autoreset_mode}, **settings)
    assert type(envs).__module__.startswith("leaksim")
    assert are_identical(envs.reset(seed=0), sync_envs.reset(seed=0))
    outputs = run_random_actions(envs, 200)
    assert are_identical(outputs, run_random_actions(sync_envs, 200))
    assert sum((terminated | truncated).sum() for _, _, terminated, truncated, _ in outputs) >= 6


def test_vector_env_is_identical_to_spawned_async_vector_env():
    async_envs = gym.vector.AsyncVectorEnv([partial(gym.make, SIM_ENV_ID)] * 2, context="spawn")
    envs = gym.make_vec(SIM_ENV_ID, 2)
    try:
        assert are_identical(async_envs.reset(seed=0), envs.reset(seed=0))
        assert are_identical(run_random_actions(async_envs), run_random_actions(envs))
    finally:
        async_envs.close()


def test_one_invalid_action_leaves_all_environments_unchanged():
    envs, reference_envs = (gym.make_vec(SIM_ENV_ID, 3) for _ in range(2))
    envs.reset(seed=0)
    reference_envs.reset(seed=0)
    with pytest.raises(InputError, match="environment 2"):
        envs.step([[1, 0], [1, 0], [np.nan, 0]])
    assert are_identical(run_random_actions(envs), run_random_actions(reference_envs))


def create_env_pair(env_id=SIM_ENV_ID, autoreset_mode="NextStep", **settings):
    """Return leaksim's vector environment and a `SyncVectorEnv`, each of 3 environments reset with seed 0."""
    envs = gym.make_vec(env_id, 3, autoreset_mode=autoreset_mode, **settings)
    sync_envs = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": autoreset_mode}, **settings)
    assert are_identical(envs.reset(seed=0), sync_envs.reset(seed=0))
    return envs, sync_envs


@pytest.mark.parametrize("case", ["paper", "replay", "oracle", "mixture"])
@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("max_episode_steps", [-1, 1, 9])
def test_max_episode_steps_matches_sync_vector_env(case, autoreset_mode, max_episode_steps, env_cases):
    env_id, settings = env_cases[case]
    envs, sync_envs = create_env_pair(env_id, autoreset_mode, max_episode_steps=max_episode_steps, **settings)
    assert are_identical(run_random_actions(envs, 40), run_random_actions(sync_envs, 40))


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_rgb_array_list_matches_sync_vector_env(autoreset_mode):
    frames = []
    for envs in create_env_pair(SIM_ENV_ID, autoreset_mode, render_mode="rgb_array_list", max_episode_steps=3):
        run_random_actions(envs, 1)
        first_frames = envs.render()
        run_random_actions(envs, 4)
        envs.reset(options={"reset_mask": np.array([False, True, False])})
        frames.append([*first_frames, *envs.call("render"), *envs.render()])
    assert [len(frame_list) for frame_list in frames[0][:3]] == [2, 2, 2]
    for actual, expected in zip(*frames, strict=True):
        assert np.array_equal(actual, expected)


@pytest.mark.parametrize("case", ["paper", "replay", "oracle", "mixture"])
def test_call_and_attributes_match_sync_vector_env(case, env_cases):
    env_id, settings = env_cases[case]
    envs, sync_envs = create_env_pair(env_id, **settings)
    for step_count in (0, 30):
        assert are_identical(run_random_actions(envs, step_count), run_random_actions(sync_envs, step_count))
        assert are_identical(envs.call("act", ConstantVelocity()), sync_envs.call("act", ConstantVelocity()))
        for actual, expected in zip(envs.call("history"), sync_envs.call("history"), strict=True):
            assert are_identical((actual.scenes, actual.agents), (expected.scenes, expected.agents))
    for name in ("action_space", "observation_space", "render_mode", "np_random_seed"):
        assert envs.get_attr(name) == sync_envs.get_attr(name)
    envs.set_attr("label", ["a", "b", "c"])
    assert envs.get_attr("label") == ("a", "b", "c")
    single_env = gym.make(env_id, **settings).unwrapped
    single_env.restore(envs.call("snapshot")[1])
    assert are_identical(run_random_actions(single_env), run_random_actions(sync_envs.envs[1].unwrapped))


def test_assigned_generators_match_sync_vector_env():
    envs, sync_envs = create_env_pair()
    envs.np_random = rng = np.random.default_rng(5)
    sync_envs.set_attr("np_random", np.random.default_rng(5).spawn(3))
    assert envs.np_random is rng
    assert envs.np_random_seed == -1
    assert are_identical(envs.reset(), sync_envs.reset())
    for vector_env in (envs, sync_envs):
        vector_env.set_attr("np_random", np.random.default_rng(6))
    assert are_identical(run_random_actions(envs, 100), run_random_actions(sync_envs, 100))


def test_invalid_vector_arguments_are_rejected():
    with pytest.raises(InputError, match="max_episode_steps must be"):
        gym.make_vec(SIM_ENV_ID, 3, max_episode_steps=0)
    envs = gym.make_vec(SIM_ENV_ID, 3)
    with pytest.raises(InputError, match="own reset"):
        envs.call("reset")
    with pytest.raises(InputError, match="num_envs = 3, not 2"):
        envs.set_attr("label", [1, 2])
    with pytest.raises(InputError, match="Generator, not int"):
        envs.np_random = 0
