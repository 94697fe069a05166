"""A finished run is served only to the code and weights that produced it."""

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity
from leaksim.models.plugins import Plugin
from leaksim.studies import sweep
from tests.helpers import PlantedLeakModel
from tests.models.helpers import FaultInjectionModel

OPTIONS = {"k": 1, "baselines": False, "episodes": 4, "progress": False}
MODEL_SOURCE = """
from leaksim.models import ConstantVelocity

class Model:
    def __init__(self, checkpoint=""):
        pass

    def predict(self, history, plans):
        if history.time[0] == 2.5:
            import helper
        return ConstantVelocity().predict(history, plans)
"""
PLANNER_SOURCE = """
from leaksim.planning import SamplingPlanner

class Planner:
    def plan(self, model, history, task):
        return SamplingPlanner().plan(model, history, task)
"""


@pytest.mark.parametrize("file_name", ["model.py", "helper.py", "planner.py", "weights.pt"])
def test_changed_file_is_detected_although_no_output_shows_it(tmp_path, file_name):
    for name, text in {
        "model.py": MODEL_SOURCE,
        "planner.py": PLANNER_SOURCE,
        "helper.py": "",
        "weights.pt": "",
    }.items():
        (tmp_path / name).write_text(text)
    options = OPTIONS | {"model": f"{tmp_path}/model.py:Model", "planner": f"{tmp_path}/planner.py:Planner"}
    options |= {"model_args": {"checkpoint": tmp_path / "weights.pt"}, "out": tmp_path / "run"}
    assert sweep(**options).info["started"] == sweep(**options).info["started"]
    with (tmp_path / file_name).open("a") as file:
        file.write("\nVALUE = 1")
    with pytest.raises(InputError, match=f"the file {file_name} of .* has changed"):
        sweep(**options)


@pytest.mark.parametrize("scene", ["val-00000", "val-00003"])
def test_change_late_in_one_scene_is_detected(tmp_path, scene):
    def create_model(shift_m):
        def shift_late_predictions(positions, history):
            positions[(history.scenes == scene) & (history.time > 30), :, 0, -1] += shift_m
            return positions

        return FaultInjectionModel(shift_late_predictions)

    expected = sweep(model=create_model(0.0), out=tmp_path, **OPTIONS).episodes
    np.testing.assert_array_equal(
        sweep(model=create_model(0.0), out=tmp_path, **OPTIONS).episodes["progress"], expected["progress"]
    )
    with pytest.raises(InputError, match="gives different outputs on the run's scenes"):
        sweep(model=create_model(0.5), out=tmp_path, **OPTIONS)


@pytest.mark.parametrize(("argument", "file_name"), [("a.pth.tar", "a.pth.tar"), (".", "config.json")])
def test_checkpoint_is_found_beside_the_plugin_and_in_a_directory(tmp_path, argument, file_name):
    for name, text in {"model.py": MODEL_SOURCE, file_name: "1", "training.log": "1"}.items():
        (tmp_path / name).write_text(text)
    plugin = Plugin(f"{tmp_path}/model.py:Model", "predict", {"checkpoint": argument})
    assert {name for name in plugin.get_file_hashes() if "/" not in name} == {"model.py", file_name}


def test_change_under_the_hardest_braking_is_detected(tmp_path):
    class BrakingLeakModel(PlantedLeakModel):
        def predict(self, history, plans):
            is_hardest = plans[:, :, 0, 0] < 0.5 * history.speed[:, None] - 0.9
            return ConstantVelocity().predict(history, plans) + self.beta * is_hardest[:, :, None, None, None]

    sweep(model=BrakingLeakModel(0.0), out=tmp_path, **OPTIONS)
    with pytest.raises(InputError, match="different outputs"):
        sweep(model=BrakingLeakModel(0.1), out=tmp_path, **OPTIONS)


def test_nondeterministic_kernels_do_not_prevent_reuse(tmp_path):
    def create_model(shift_m):
        return FaultInjectionModel(lambda positions, _: positions + rng.normal(shift_m, 0.002, positions.shape))

    rng = np.random.default_rng(0)
    for _ in range(2):
        sweep(model=create_model(0.0), out=tmp_path, **OPTIONS)
    with pytest.raises(InputError, match="different"):
        sweep(model=create_model(0.3), out=tmp_path, **OPTIONS)


def test_model_that_changes_the_directory_does_not_move_the_run(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    sweep(
        model=FaultInjectionModel(lambda positions, _: monkeypatch.chdir(tmp_path / "other") or positions),
        out="run",
        **OPTIONS,
    )
    assert (tmp_path / "run" / "summary.csv").exists()


def test_model_that_skips_unwanted_agents_gives_the_same_episodes():
    def skip_unwanted(positions, history):
        return np.where(history.wanted[:, None, :, None, None], positions, np.nan)

    options = OPTIONS | {"scenario": "dense", "episodes": 2}
    expected = sweep(model=FaultInjectionModel(lambda positions, _: positions), **options).episodes
    assert sweep(model=FaultInjectionModel(skip_unwanted), **options).episodes.equals(expected)
