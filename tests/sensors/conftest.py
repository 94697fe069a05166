import shutil

import pytest

from leaksim.sensors import StandIn, answer_all
from leaksim.studies import export
from tests.sensors.helpers import SCENE_COUNT


@pytest.fixture(scope="session")
def exchange_factory(tmp_path_factory):
    """A function that returns a new copy of an exchange directory without answers. Each export runs once."""
    cache_directory = tmp_path_factory.mktemp("exports")

    def copy_exchange(model_name, episodes=SCENE_COUNT, probe_windows=0):
        if not (directory := cache_directory / f"{model_name}-{episodes}-{probe_windows}").exists():
            export(directory, model_name, episodes=episodes, probe_windows=probe_windows)
        return shutil.copytree(directory, tmp_path_factory.mktemp("copy") / "requests")

    return copy_exchange


@pytest.fixture(scope="session")
def answered_exchange_factory(tmp_path_factory, exchange_factory):
    """A function that returns a new copy of a one-scene exchange directory that a stand-in has answered."""
    directories = {}

    def copy_exchange(model_name):
        if model_name not in directories:
            directory = exchange_factory(model_name, 1)
            answer_all(directory, StandIn(directory, 0.0, scale=0.1), repair=False)
            directories[model_name] = directory
        return shutil.copytree(directories[model_name], tmp_path_factory.mktemp("copy") / model_name)

    return copy_exchange
