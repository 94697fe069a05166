"""Synthetic drives on curved roads, and closed-loop runs on them."""

from dataclasses import replace

import numpy as np

from leaksim.portable.vector_map import LazyMap
from leaksim.rollout import RolloutConfig, run_closed_loop
from leaksim.scenes.logs.resampling import resample_clip
from tests.scenes.logs.tracks import make_track, open_table


def make_times(duration_s, interval_s=0.1):
    return np.round(np.arange(0, duration_s + 1e-6, interval_s), 3)


def make_arc_track(name, radius, speed, times, station=0.0, offset=0.0):
    """Return a vehicle on a circle that starts along x and turns left if `radius` > 0. `speed` < 0 is oncoming."""
    angle = (station + speed * times) / radius
    x, y = (radius - offset) * np.sin(angle), radius - (radius - offset) * np.cos(angle)
    return make_track(name, x, y, heading=angle + np.pi * (speed < 0), times=times)


def build_scene(table, vector_map=None, signal_log=None):
    """Return the one scene of `table` with `vector_map` and `signal_log`, and its rollout config."""
    log = open_table(table)
    (clip,) = log.load_clips(log.names("val"))
    lazy_map = vector_map and LazyMap(lambda: vector_map, "test")
    return resample_clip(replace(clip, map=lazy_map, signal_log=signal_log)), RolloutConfig.create(log.config)


def run_log(table, model=None, planner=None, **options):
    """Return the trace of `planner` with `model`, by default the logged driver, on every scene of `table`."""
    log = open_table(table, split="all", **options)
    return run_closed_loop(log.build(log.names("val")), RolloutConfig.create(log.config), model, planner)
