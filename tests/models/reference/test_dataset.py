"""Collection of training windows."""

import tracemalloc
from dataclasses import replace

import numpy as np

from leaksim.models.reference.dataset import collect_windows
from leaksim.scenes import Scenario
from tests.models.helpers import PAPER_SCENARIO


class InterpolatedOutlierSource:
    """The scenario `paper`, with one state of each scene moved by 500 m and marked as interpolated."""

    def __getattr__(self, name):
        return getattr(PAPER_SCENARIO, name)

    def build(self, names, seed=0):
        scenes = PAPER_SCENARIO.build(names, seed)
        is_interpolated = scenes.is_interpolated.copy()
        index = scenes.agent_params["tick_origin"][0, 1] + 100
        is_interpolated[:, index] = True
        scenes.tick_values[:, index] += 500
        return replace(scenes, is_interpolated=is_interpolated)


def test_training_windows_exclude_interpolated_states():
    tracks = collect_windows(InterpolatedOutlierSource(), 6, episodes=3).agent_batch.tracks
    assert np.abs(np.diff(tracks, axis=2)).max() < 15


def test_window_collection_does_not_keep_the_route_of_each_frame():
    points = [[100 * index, 3 * (index % 2)] for index in range(1000)]
    scenario = Scenario(f"{PAPER_SCENARIO.text}\n[paths.road]\npoints = {points}")
    route_bytes = scenario.build(["any"]).get_routes().nbytes
    collect_windows(scenario, 6, episodes=1)  # loads the kernels
    tracemalloc.start()
    try:
        collect_windows(scenario, 6, episodes=4)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * 10 * route_bytes  # an episode has 40 frames
