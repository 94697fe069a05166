"""The methods of `env.unwrapped`: snapshots, ground-truth rollouts and planner actions."""

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity, Oracle, bind_simulator
from leaksim.plans import constant_acceleration
from leaksim.rollout import RolloutConfig, compute_episode_metrics, run_closed_loop
from tests.envs.helpers import SIM_ENV_ID, WORLD_MODEL_ENV_ID, are_identical, run_random_actions
from tests.rollout.planners import AlternatingPlanner, create_decision


@pytest.mark.parametrize("case", ["paper", "replay", "oracle", "modes", "mixture"])
@pytest.mark.parametrize("make_env", [gym.make, partial(gym.make_vec, num_envs=2)])
def test_snapshots_copies_and_pickles_reproduce_outputs_across_resets(case, make_env, env_cases):
    env_id, settings = env_cases[case]
    env = make_env(env_id, **settings)
    env.reset(seed=3)
    observation = run_random_actions(env, 5)[-1][0]
    snapshot = env.unwrapped.snapshot()
    clones = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = run_random_actions(env, 120)
    assert all(are_identical(run_random_actions(clone, 120), expected) for clone in clones)
    for restored_snapshot in (snapshot, snapshot, pickle.loads(pickle.dumps(snapshot))):
        assert are_identical(env.unwrapped.restore(restored_snapshot), observation)
        assert are_identical(run_random_actions(env, 120), expected)


def test_restore_rejects_snapshot_of_different_source():
    paper_env, dense_env = (gym.make(SIM_ENV_ID, scenario=name).unwrapped for name in ("paper", "dense"))
    paper_env.reset()
    with pytest.raises(InputError, match="same source"):
        dense_env.restore(paper_env.snapshot())


def test_true_futures_match_subsequent_steps():
    env = gym.make(SIM_ENV_ID).unwrapped
    env.reset(seed=0)
    initial_history = env.history()
    plans = constant_acceleration(initial_history, [0.0, -4.0])
    ground_truth = env.true_futures(plans)
    np.testing.assert_allclose(env.true_futures(plans.poses(initial_history)).poses, ground_truth.poses, atol=1e-8)
    for _ in range(4):
        env.step([-0.5, 0])
    final_history = env.history()
    x_in_initial_frame = final_history.agents[0, :, -1, 0] + final_history.station - initial_history.station
    np.testing.assert_allclose(x_in_initial_frame, ground_truth.positions[0, 1, :, 3, 0], atol=1e-9)
    assert ground_truth.positions[0, 1, 1, 3, 0] < ground_truth.positions[0, 0, 1, 3, 0]  # the follower also brakes


def test_act_matches_closed_loop_rollout():
    env = gym.make(SIM_ENV_ID).unwrapped
    env.reset(options={"scene": "val-00003"})
    progress_m = 0.0
    is_done = False
    while not is_done:
        _, _, terminated, truncated, info = env.step(env.act(ConstantVelocity()))
        progress_m += info["progress"]
        is_done = terminated or truncated
    rollout_config = RolloutConfig.create(env.source.config)
    trace = run_closed_loop(env.source.build(["val-00003"]), rollout_config, ConstantVelocity())
    assert progress_m == pytest.approx(compute_episode_metrics(trace)["progress"][0], abs=1e-3)


def test_oracle_distinguishes_episodes_of_the_same_scene():
    envs = gym.make_vec(SIM_ENV_ID, 3).unwrapped
    envs.reset(options={"scene": "val-00000"})
    for _ in range(3):
        envs.step([[-0.5, 0.0], [0.0, 0.0], [0.2, 0.0]])
    history = envs.history()
    plans = constant_acceleration(history, [0.0])
    actual = bind_simulator(Oracle(), envs.simulator).predict(history, plans.poses(history))
    np.testing.assert_allclose(actual, envs.true_futures(plans).positions, atol=1e-6)


class DecisionCountingPlanner:
    """Accelerates at 0.04 m/s² times the number of its decisions in the episode: an action of 0.01 times that."""

    def plan(self, model, history, task):
        for state in task.episode_states:
            state.setdefault("decisions", []).append(None)
        return create_decision(history, [0.04 * len(state["decisions"]) for state in task.episode_states])


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_act_keeps_planner_state_for_each_episode(autoreset_mode):
    envs = gym.make_vec(SIM_ENV_ID, 2, autoreset_mode=autoreset_mode, max_episode_steps=3)
    envs.reset(seed=0)

    def count_decisions(step_count):
        counts = []
        for _ in range(step_count):
            envs.act("constant-velocity", AlternatingPlanner())  # another planner has its own state
            counts.append(np.rint(envs.act("constant-velocity", DecisionCountingPlanner())[:, 0] * 100).tolist())
            envs.step(np.zeros((2, 2)))
        return counts

    assert count_decisions(1) == [[1, 1]]
    envs.reset(options={"reset_mask": np.array([False, True])})
    assert count_decisions(1) == [[2, 1]]
    snapshot = envs.snapshot()
    expected = [[3, 2], [0, 3], [1, 0], [2, 1]] if autoreset_mode == "NextStep" else [[3, 2], [1, 3], [2, 1], [3, 2]]
    for _ in range(3):
        assert count_decisions(4) == expected
        envs.restore(snapshot)
    envs.call("act", "constant-velocity", DecisionCountingPlanner())
    assert count_decisions(1) == [[4, 3]]


def test_act_loads_named_model_and_planner_once(tmp_path, capsys):
    (tmp_path / "plugins.py").write_text(
        "from leaksim.models import ConstantVelocity\n"
        "from leaksim.planning import SamplingPlanner\n"
        "def load_model():\n    print('model')\n    return ConstantVelocity()\n"
        "def load_planner():\n    print('planner')\n    return SamplingPlanner()\n"
    )
    envs = gym.make_vec(SIM_ENV_ID, 4, scenario=["paper", "bend"])
    envs.reset(seed=0)
    for _ in range(3):
        actions = envs.act(f"{tmp_path}/plugins.py:load_model", f"{tmp_path}/plugins.py:load_planner")
        assert are_identical(actions, envs.act(ConstantVelocity()))
        envs.step(actions)
    assert "".join(capsys.readouterr()).split() == ["model", "planner"]
    with pytest.raises(InputError, match="unknown model"):
        envs.act("casual")


def test_act_rejects_named_oracle_in_predicted_traffic():
    env = gym.make(WORLD_MODEL_ENV_ID, model="constant-velocity").unwrapped
    env.reset(seed=0)
    with pytest.raises(InputError, match="requires ground truth"):
        env.act("oracle")
