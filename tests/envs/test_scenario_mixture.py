"""Environments with several scenarios, compared with an environment of each scenario alone."""

import gymnasium as gym
import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity, References
from leaksim.scenes.scenarios.source import Scenario, list_builtin_scenarios
from tests.envs.helpers import MIXED_SCENARIOS, SIM_ENV_ID, WORLD_MODEL_ENV_ID, are_identical


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [(SIM_ENV_ID, {}), (WORLD_MODEL_ENV_ID, {"model": "oracle"}), (WORLD_MODEL_ENV_ID, {"model": "constant-velocity"})],
)
def test_each_episode_equals_that_of_its_scenario(env_id, settings):
    env = gym.make(env_id, scenario=MIXED_SCENARIOS, **settings).unwrapped
    reference_envs = {
        source.name: gym.make(env_id, scenario=source, **settings).unwrapped for source in env.source.scenarios
    }
    env.reset(seed=0)
    start_times_s, max_offsets_m = {}, {}
    for _ in range(12):
        observation, info = env.reset()
        scenario, scene = info["scene"].split("/")
        reference_env = reference_envs[scenario]
        assert are_identical(observation, reference_env.reset(options={"scene": scene})[0])
        start_times_s[scenario] = env.history().time[0]
        assert are_identical(env.act("constant-velocity", "lattice"), reference_env.act("constant-velocity", "lattice"))
        for _ in range(8):
            *actual, actual_info = env.step([0.0, 1.0])
            *expected, expected_info = reference_env.step([0.0, 1.0])
            assert are_identical((*actual, actual_info | {"scene": scene}), (*expected, expected_info))
            max_offsets_m[scenario] = max(max_offsets_m.get(scenario, 0), env.history().offset[0])
            if actual[2]:
                break
        assert are_identical(env.reset(options={"scene": info["scene"]}), (observation, info))
    assert start_times_s == {"paper": 2.0, "crossing": 2.0, "late": 4.0}
    assert max_offsets_m == pytest.approx({"paper": 1.0, "crossing": 0.7, "late": 0.3})


def test_frames_equal_those_of_each_scenario():
    envs = gym.make_vec(SIM_ENV_ID, 2, scenario=["paper", "crossing"], render_mode="rgb_array")
    envs.reset(options={"scene": ["crossing/val-00001", "paper/val-00001"]})
    for frame, scenario in zip(envs.render(), ["crossing", "paper"], strict=True):
        env = gym.make(SIM_ENV_ID, scenario=scenario, render_mode="rgb_array")
        env.reset(options={"scene": "val-00001"})
        assert np.array_equal(frame[40:], env.render()[40:])  # without the scene's name


def test_all_samples_every_builtin_scenario():
    _, info = gym.make_vec(SIM_ENV_ID, 128, scenario="all").reset(seed=0)
    assert sorted({name.split("/")[0] for name in info["scene"]}) == list_builtin_scenarios()


def test_each_scenario_has_its_own_reference_network(monkeypatch):
    class ScenarioModel(ConstantVelocity):
        def __init__(self, source):
            self.source = source

        def predict(self, history, plans):
            queried_scenarios.extend((self.source.name, name.split("/")[0]) for name in history.scenes)
            return super().predict(history, plans)

    queried_scenarios = []
    monkeypatch.setattr(References, "get", lambda references, *_: ScenarioModel(references.source))
    envs = gym.make_vec(WORLD_MODEL_ENV_ID, 3, scenario=["paper", "bend"], model="causal")
    envs.reset(options={"scene": ["bend/a", "paper/b", "bend/c"]})
    envs.step(np.zeros((3, 2)))
    assert queried_scenarios == [("paper", "paper"), ("bend", "bend"), ("bend", "bend")]
    queried_scenarios.clear()
    envs.act("causal")
    assert set(queried_scenarios) == {("paper", "paper"), ("bend", "bend")}


@pytest.mark.parametrize(
    ("scenario", "message"),
    [([], "one or more"), (["paper", 3], "one or more"), (["paper", "all"], "paper twice"), (["papr"], "papr")],
)
def test_invalid_lists_are_rejected(scenario, message):
    with pytest.raises(InputError, match=message):
        gym.make(SIM_ENV_ID, scenario=scenario)


def test_scenario_that_is_too_short_is_rejected():
    short_scenario = Scenario(MIXED_SCENARIOS[-1].text.replace("takeover = 4.0", "takeover = 30.0"), "short")
    with pytest.raises(InputError, match="scenario short is too short"):
        gym.make(SIM_ENV_ID, scenario=["paper", short_scenario], horizon=40)


@pytest.mark.parametrize(("scene", "message"), [("val-00000", "as in paper/val-00000"), ("dense/val-00000", "dense")])
def test_scene_must_name_a_listed_scenario(scene, message):
    with pytest.raises(InputError, match=message):
        gym.make(SIM_ENV_ID, scenario=["paper", "bend"]).reset(options={"scene": scene})


def test_recording_for_model_with_rate_keeps_each_takeover_time():
    class TenHertzModel:
        dt_s = 0.1

        def predict(self, history, plans):
            return np.broadcast_to(
                history.agents[:, None, :, -1:, :2], (*plans.shape[:2], history.valid.shape[1], plans.shape[2], 2)
            )

    envs = gym.make_vec(SIM_ENV_ID, 2, scenario=MIXED_SCENARIOS)
    envs.reset(options={"scene": ["late/val-00000", "paper/val-00000"]})
    envs.act(TenHertzModel())
    assert envs.history().tick_record is not None
    assert envs.history().time.tolist() == [4.0, 2.0]
