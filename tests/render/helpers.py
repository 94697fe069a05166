"""Helpers for the tests of rendered frames."""

import numpy as np
import pandas as pd
import pytest

from leaksim.rollout import RolloutConfig
from leaksim.scenes import open_source


def create_first_scene_simulator(source):
    """Return a simulator at the first decision of the first evaluation scene of `source`."""
    return RolloutConfig.create(source.config).create_simulator(source.build(source.names("val")[:1]))


def decode_video(path):
    """Return the RGB frames of the video at `path`, and its duration in s."""
    with pytest.importorskip("av").open(str(path)) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], video.duration / 1e6


def open_straight_log():
    """Open a 12 s log with no other agent, in which the ego drives along the x axis at 8 m/s."""
    times_s = np.arange(25) / 2
    columns = {"scene": "drive", "track": "ego", "split": "val", "time": times_s, "x": 8 * times_s, "y": 0.0}
    return open_source(data=pd.DataFrame(columns | {"heading": 0.0, "length": 4.5, "width": 1.9}))
