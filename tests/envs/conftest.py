import pytest

from leaksim.studies import logs
from tests.envs.helpers import MIXED_SCENARIOS, REPLAY_ENV_ID, SIM_ENV_ID, WORLD_MODEL_ENV_ID, TwoModeModel


@pytest.fixture(scope="package")
def env_cases():
    """The environment id and settings of each case. The log's scenes differ in duration and agent count."""
    tracks = logs("cut-in", 5, "val")
    is_removed = (tracks["scene"] < "val-00002") & ((tracks["time"] > 12) | (tracks["track"] == "neighbour"))
    return {
        "paper": (SIM_ENV_ID, {}),
        "discrete": (SIM_ENV_ID, {"scenario": "crossing", "actions": "discrete"}),
        "replay": (REPLAY_ENV_ID, {"data": tracks[~is_removed], "traffic": "reactive"}),
        "oracle": (WORLD_MODEL_ENV_ID, {"model": "oracle"}),
        "modes": (WORLD_MODEL_ENV_ID, {"model": TwoModeModel(), "actions": "discrete"}),
        "mixture": (SIM_ENV_ID, {"scenario": MIXED_SCENARIOS}),
        "mixed modes": (WORLD_MODEL_ENV_ID, {"model": TwoModeModel(), "scenario": MIXED_SCENARIOS}),
        "network": (WORLD_MODEL_ENV_ID, {"model": "whole-plan"}),
    }
