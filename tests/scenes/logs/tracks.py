"""Builders of synthetic track tables."""

import numpy as np
import pandas as pd

from leaksim.log_options import LogOptions
from leaksim.scenes.logs import open_log
from leaksim.scenes.logs.logged_motion import compute_agent_poses

KEY_FRAME_TIMES_S = np.arange(21) * 0.5


def make_track(name, x=0.0, y=0.0, speed=0.0, heading=0.0, times=KEY_FRAME_TIMES_S, **extra_columns):
    """Return the rows of a 4 by 2 m vehicle in scene "s" that moves along the x axis at `speed` m/s."""
    times = np.asarray(times, dtype=float)
    columns = {"time": times, "x": x + speed * times, "y": y, "heading": heading, "length": 4.0, "width": 2.0}
    return pd.DataFrame({"scene": "s", "track": name} | columns | extra_columns)


def make_table(*tracks, **column_overrides):
    """Concatenate `tracks`, by default an ego, a lead and a parked vehicle, and assign `column_overrides`."""
    tracks = tracks or (
        make_track("ego", speed=8),
        make_track("lead", 20, speed=8),
        make_track("parked", 40, -4, heading=0.5),
    )
    return pd.concat(tracks, ignore_index=True).assign(**column_overrides)


def make_table_with_ego(*tracks):
    """Return a table of `tracks` and an ego at 8 m/s."""
    return make_table(make_track("ego", speed=8), *tracks)


def open_table(data, **options):
    """Open the track table `data` with `LogOptions(**options)`."""
    return open_log(data, LogOptions(**options))


def compute_logged_poses(scene, ticks):
    """Return the world poses [N, T, 3] and validity mask [N, T] at `ticks` [T] of `scene`, a batch of one."""
    params = scene.agent_params[0]
    poses = np.array([compute_agent_poses(scene, slot, ticks) for slot in range(len(params))])
    return poses, (params["first_tick"][:, None] <= ticks) & (ticks <= params["last_tick"][:, None])


def replay_first_scene(frame, **options):
    """Return the first val scene of `frame`, and its world poses [N, L, 3]."""
    log = open_table(frame, **options)
    scene = log.build(log.names("val", 1))
    poses, _ = compute_logged_poses(scene, np.arange(scene.agent_params["last_tick"][0, 0] + 1))
    return scene, poses
