"""Helpers for the tests of `policy`, `decide` and `judged`."""

import numpy as np
import pandas as pd

SERIAL_EXECUTION = {"workers": 1, "progress": False}


def create_car_following_tracks(*gaps_m):
    """Return a track table in which the ego follows a car at 10 m/s, with a train and a val scene per bumper gap."""
    time = np.arange(0, 8.5, 0.5)
    common_columns = {"time": time, "y": 0.0, "heading": 0.0, "length": 4.5, "width": 1.9}
    return pd.concat(
        pd.DataFrame(
            common_columns | {"scene": f"{split}-{index}", "split": split, "track": track, "x": 10 * time + initial_x}
        )
        for split in ("train", "val")
        for index, gap_m in enumerate(gaps_m)
        for track, initial_x in (("ego", 0), ("car", gap_m + 4.5))
    )


def get_pooled_summary(run, repair="none"):
    """Return the rows of `run.summary` for `repair` that average over the model seeds, indexed by model."""
    return run.summary[run.summary["model_seed"].isna() & (run.summary["repair"] == repair)].set_index("model")
