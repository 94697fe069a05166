"""Validation of environment settings."""

import gymnasium as gym
import numpy as np
import pytest

from leaksim.errors import InputError
from tests.envs.helpers import SIM_ENV_ID


@pytest.mark.parametrize(
    "settings",
    [
        {"scenario": "papr"},
        {"neighbors": 3},
        {"reward": {"crash": np.nan}},
        {"actions": "box"},
        {"horizon": 0},
    ],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError):
        gym.make(SIM_ENV_ID, **settings)
