"""Synthetic rows of a sweep's table `episodes`."""

import numpy as np
import pandas as pd

from leaksim.stats.arm_estimates import EPISODE_METRICS


def create_episodes(arm, model_seed=0, scene_count=30, **metrics):
    """Return `scene_count` episodes of 40 s for `arm` and `model_seed`. Other metrics than `metrics` are 0 or 100%."""
    k = float(arm.partition("k=")[2] or "nan")
    labels = {"arm": arm, "k": k, "headway": 1.0, "model_seed": model_seed, "scene": np.arange(scene_count)}
    return pd.DataFrame(labels | dict.fromkeys(EPISODE_METRICS, 0.0) | {"seconds": 40.0, "exposure": 1.0} | metrics)
