"""Plug-in loading, its isolation, and argument parsing."""

import os
import pickle
import sys
import threading
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

from leaksim.errors import InputError, PluginError
from leaksim.models import ConstantVelocity, load_model, watchdog
from leaksim.models.plugins import Plugin
from leaksim.models.registry import ModelRequest
from leaksim.models.requests import create_requests
from leaksim.models.validation import ValidatedModel
from leaksim.portable.arguments import convert_arguments, parse_arguments
from tests.models.helpers import EXAMPLE_PLUGIN_DIRECTORY, PAPER_REFERENCES, FaultInjectionModel, create_model_inputs


def write_plugin(directory, expression, preamble="", **siblings):
    """Write and load a plug-in whose `predict` returns `expression`, with a module for each of `siblings`."""
    directory.mkdir(exist_ok=True)
    for name, source in siblings.items():
        (directory / f"{name}.py").write_text(source)
    (directory / "model.py").write_text(
        f"{preamble}\nclass Model:\n    def predict(self):\n        return {expression}"
    )
    return Plugin(f"{directory}/model.py:Model", "predict")


def test_plugin_receives_arguments_and_pickles_by_spec():
    spec = f"{EXAMPLE_PLUGIN_DIRECTORY}/follow_the_plan.py:FollowThePlan"
    pickled = pickle.dumps(load_model(ModelRequest(spec, arguments=parse_arguments(["beta=0"])), PAPER_REFERENCES))
    assert b"ndarray" not in pickled
    history, plans = create_model_inputs()
    np.testing.assert_allclose(
        pickle.loads(pickled).predict(history, plans), ConstantVelocity().predict(history, plans)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, text)
            for text in ("/x/y.pt", "__import__('os')", "2024_01_15", "1.10", "007", "0x10", "5#b", "1e999")
        ),
        *{"false": False, "None": None, "[1, 2]": [1, 2], "'7'": "7", "-3": -3, "1.0": 1.0, "1e-3": 0.001}.items(),
        ("0.00001", 1e-5),
    ],
)
def test_untyped_argument_is_converted_only_without_loss(text, expected):
    actual = convert_arguments(parse_arguments([f"a={text}"]))["a"]
    assert actual == expected and type(actual) is type(expected)


def test_declared_type_decides_between_number_and_text():
    def create_model(gain: float, run: str, scale=1.0, version="", path: Path | None = None, a="", b=True): ...

    arguments = parse_arguments(["gain=0.50", "run=12", "scale=1_000", "version=1.1", "path=3", "a=1,2", "b=no"])
    expected = {"gain": 0.5, "run": "12", "scale": 1000, "version": "1.1", "path": "3", "a": "1,2", "b": False}
    assert convert_arguments(arguments, create_model) == expected


def test_named_models_receive_their_own_arguments():
    models = ["small=net.py:Net", "large=net.py:Net", "oracle"]
    for arguments in (["small.size=1", "size=2"], {"small": {"size": 1}, "size": 2}):
        requests = create_requests(models, arguments, [("large", "python3")])
        assert [(request.name, convert_arguments(request.arguments), request.python) for request in requests[:2]] == [
            ("small", {"size": 1}, None),
            ("large", {"size": 2}, "python3"),
        ]


def test_equals_sign_in_an_existing_path_is_not_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plugin(tmp_path / "lr=0.1", "0")
    assert create_requests("lr=0.1/model.py:Model")[0].name == ""


@pytest.mark.parametrize(
    ("models", "arguments", "expected_message"),
    [
        (["a=n.py:N", "a=n.py:M"], [], "lists a twice"),
        (["small=n.py:N"], ["smal.size=1"], "did you mean 'small'"),
        (["a=oracle", "n.py:N"], ["a.size=1"], "oracle is not one"),
        (["oracle", "causal"], ["size=1"], "oracle or causal is not one"),
        (["a=n.py:N"], {"a.size": 1, "a": {"size": 2}}, "given twice"),
        ({}, [], "at least one entry"),
    ],
)
def test_misdirected_argument_is_rejected(models, arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_requests(models, arguments)


def test_sibling_modules_are_private_to_each_plugin(tmp_path, monkeypatch):
    host_module = ModuleType("config")
    host_module.__file__ = str(tmp_path / "config.py")
    monkeypatch.setitem(sys.modules, "config", host_module)
    eager = write_plugin(tmp_path / "a", "config.VALUE", "import config", config="VALUE = 1")
    late = [
        write_plugin(tmp_path / f"b{value}", "__import__('config').VALUE", config=f"VALUE = {value}")
        for value in (2, 3)
    ]
    assert [plugin.predict() for plugin in (eager, *late, *late)] == [1, 2, 3, 2, 3]
    assert sys.modules["config"] is host_module and "model" not in sys.modules


def test_modules_from_an_added_path_are_private_too(tmp_path):
    plugins = []
    for value in range(2):
        (package := tmp_path / f"source{value}" / "utils").mkdir(parents=True)
        (package / "settings.py").write_text(f"VALUE = {value}")
        preamble = f"import sys; sys.path.append({str(package.parent)!r}); from utils.settings import VALUE"
        plugins.append(write_plugin(tmp_path / f"plugin{value}", "VALUE", preamble))
    assert [plugin.predict() for plugin in plugins] == [0, 1]
    assert list(plugins[1].get_file_hashes()) == ["model.py", "../source1/utils/settings.py"]


def test_models_from_one_file_share_no_module(tmp_path):
    first, second = (write_plugin(tmp_path, "config", "import config", config="VALUE = 1") for _ in range(2))
    first.predict().VALUE = 2
    assert (first.predict().VALUE, second.predict().VALUE) == (2, 1)


def test_worker_refuses_a_plugin_that_was_edited_during_the_run(tmp_path):
    pickled = pickle.dumps(write_plugin(tmp_path, "1"))
    write_plugin(tmp_path, "2")
    with pytest.raises(PluginError, match=r"model\.py has changed"):
        pickle.loads(pickled).predict()


def test_plugin_has_its_own_arguments_directory_and_default_dtype(tmp_path):
    preamble = (
        "import argparse, os, torch\nargparse.ArgumentParser().parse_args()\n"
        "os.chdir(os.path.dirname(__file__))\ntorch.set_default_dtype(torch.float64)"
    )
    host_state = Path.cwd(), sys.argv[:], sys.path[:], torch.get_default_dtype()
    plugin = write_plugin(tmp_path, "os.getcwd(), torch.get_default_dtype()", preamble)
    assert plugin.predict() == (os.fspath(tmp_path), torch.float64)
    assert (Path.cwd(), sys.argv, sys.path, torch.get_default_dtype()) == host_state


@pytest.mark.parametrize("file_name", ["model.py", "model.v2.py", "json.py"])
def test_plugin_may_use_a_process_pool(tmp_path, file_name):
    preamble = """import multiprocessing
def square(value):
    return value * value
def map_squares():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map_async(square, [2, 3]).get(60)"""
    (tmp_path / file_name).write_text(f"{preamble}\nclass Model:\n    predict = staticmethod(map_squares)")
    assert Plugin(f"{tmp_path / file_name}:Model", "predict").predict() == [4, 9]


def loop_forever(*_):
    while True:
        try:  # noqa: SIM105
            threading.Event().wait(0.01)
        except Exception:
            pass


def test_timeout_ends_a_call_in_any_thread():
    model, inputs, errors = ValidatedModel(FaultInjectionModel(loop_forever), timeout_s=0.05), create_model_inputs(), []

    def call_model():
        with pytest.raises(PluginError, match=r"exceeded --model-timeout 0.05 s \(scene val-00000 at 2 s") as error:
            model.predict(*inputs)
        errors.append(error)

    call_model()
    (thread := threading.Thread(target=call_model, daemon=True)).start()
    thread.join(30)
    assert len(errors) == 2


def test_stalled_call_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(watchdog, "STALL_REPORT_DELAY_S", 0.1)
    with pytest.raises(PluginError):
        ValidatedModel(FaultInjectionModel(loop_forever), "stalled", timeout_s=1.5).predict(*create_model_inputs())
    assert capsys.readouterr().err.count("predict() of model stalled has not returned") == 1
