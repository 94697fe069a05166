"""Every name in `documented_names.toml` resolves."""

import inspect
import pkgutil
import re
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from leaksim import studies
from leaksim.cli import main
from leaksim.models import FromFunction, check_world_model
from leaksim.planning import Decision, judge
from leaksim.plans import constant_acceleration
from leaksim.scenes.logs import open_log
from leaksim.sensors import FromOccupancy
from tests.release.pinned import FIXTURES

NAMES = tomllib.loads(Path(__file__).with_name("documented_names.toml").read_text("utf-8"))
SMALL_RUN = {"episodes": 6, "progress": False}
DEFAULTS = dict.fromkeys(
    "data beta causal model_args causal_args batch_size planner_args headway chunk workers executor options".split()  # noqa: SIM905
)
KEYWORD_VALUES = DEFAULTS | {
    "k": 1, "scenario": "paper", "model": "causal", "model_seeds": 0, "repair": (), "continuation": "learned",
    "placebo": False, "baselines": False, "planner": "sampling", "episodes": 2, "seed": 0, "history": 4, "horizon": 6,
    "dry_run": True, "progress": False, "every": 1.0, "level": 3.0, "policy_seeds": 0, "train_episodes": 2, "steps": 2,
    "driver": "model", "lookahead": (), "counterfactual": False, "actions": "discrete", "reward": {"crash": 50},
    "neighbours": 4, "render_mode": "rgb_array", "split": "val", "traffic": "replay",
}  # fmt: skip


@pytest.fixture(scope="module")
def tracks():
    return studies.logs(episodes=2, split="val")


@pytest.mark.parametrize("path", NAMES["imports"])
def test_import_resolves_with_its_parameters(path):
    target = pkgutil.resolve_name(path)
    positional, _, keywords = (part.split() for part in NAMES["imports"][path].partition("*"))
    parameters = list(inspect.signature(target).parameters) if positional or keywords else []
    assert parameters[: len(positional)] == positional
    assert set(keywords) <= set(parameters)


@pytest.mark.parametrize("name", NAMES["studies"])
def test_study_accepts_its_keywords(name, tmp_path):
    function, values = getattr(studies, name), KEYWORD_VALUES | {"out": tmp_path}
    positional, keywords = (part.split() for part in NAMES["studies"][name])
    assert list(inspect.signature(function).parameters)[: len(positional)] == positional
    result = function(**{keyword: values[keyword] for keyword in positional + keywords})
    assert len(result) == 1 if name == "train" else len(result.info["hash"]) == 16


@pytest.mark.parametrize("command", NAMES["flags"])
def test_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([command, "--help"])
    assert exit_info.value.code == 0
    entries = NAMES["flags"][command].split()
    expected = {flag for entry in entries for flag in NAMES["flag_groups"].get(entry, entry).split()}
    assert expected <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out))


@pytest.mark.parametrize("env_id", ["leaksim/Sim-v0", "leaksim/Replay-v0"])
def test_environment_accepts_its_settings(env_id, tracks):
    values = KEYWORD_VALUES | {"data": tracks}
    settings = {name: values[name] for name in NAMES["environments"][env_id].split()}
    env = gym.make(f"leaksim:{env_id}", **settings)
    env.reset(seed=0)
    assert set(NAMES["environments"]["info"].split()) <= set(env.step(0)[4])
    assert gym.make_vec(f"leaksim:{env_id}", num_envs=2, autoreset_mode="SameStep", **settings).num_envs == 2


def test_objects_have_their_attributes(tracks):
    env = gym.make("leaksim:leaksim/Sim-v0").unwrapped
    env.reset(seed=0)
    objects = {"env": env, "survey": studies.survey(tracks), "log": open_log(tracks)}

    class RecordingPlanner:
        def plan(self, model, history, task):
            plans = constant_acceleration(history, [0.0])
            safety = judge(model, history, plans, task)
            decision = Decision(plans, np.zeros(len(history), int), safety.passes)
            objects.update(history=history, task=task, plans=plans, safety=safety, decision=decision)
            return decision

    def record_scene(scene, plan):
        objects["function_scene"] = scene
        return np.zeros((len(scene.agents), len(plan), 2))

    objects["run"] = studies.sweep(0, planner=RecordingPlanner(), model_seeds=0, baselines=False, **SMALL_RUN)
    check_world_model(FromFunction(record_scene), strict=False)
    objects["true_futures"] = env.true_futures(constant_acceleration(env.history(), [0.0]))
    objects["occupancy_model"] = FromOccupancy(record_scene)
    attributes = [(owner, name) for owner, names in NAMES["attributes"].items() for name in names.split()]
    assert [(owner, name) for owner, name in attributes if not hasattr(objects[owner], name)] == []


@pytest.mark.parametrize("study", NAMES["columns"])
def test_tables_have_their_columns(study, tracks):
    arguments, keywords = {
        "sweep": ([[0, 1]], {"headway": [1, 2], "model_seeds": 0, "baselines": False} | SMALL_RUN),
        "policy": (["causal"], {"policy_seeds": 0, "train_episodes": 4, "steps": 2} | SMALL_RUN),
        "score_answers": ([FIXTURES / "exchange"], {}),
        "survey": ([tracks], {}),
    }.get(study, (["causal"], SMALL_RUN))
    result = getattr(studies, study)(*arguments, **keywords)
    for table, columns in NAMES["columns"][study].items():
        assert set(columns.split()) <= set(getattr(result, table).columns), table
