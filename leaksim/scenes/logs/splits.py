"""The assignment of a split to scenes that have none, by a hash of their names."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from leaksim.storage import compute_hash
from leaksim.units import BoolArray

VAL_SCENE_FRACTION = 0.2
"""The expected fraction of scenes without a split that are assigned to val."""


def compute_split_hash(name: str) -> float:
    """Compute a uniform value in [0, 1) from `name`. Below `VAL_SCENE_FRACTION` it assigns the split val."""
    return int(compute_hash(name), 16) / 2**64


def complete_splits(scene_names: Sequence[str], has_split: BoolArray, is_val: BoolArray) -> NDArray[np.object_]:
    """Return the split [S] of each scene: from `is_val` [S] where `has_split` [S], else from a hash of its name.

    If that leaves val empty, the scene without a split that has the lowest hash is assigned to val.
    """
    uniform_hashes = np.array([compute_split_hash(str(name)) for name in scene_names])
    is_val = np.where(has_split, is_val, uniform_hashes < VAL_SCENE_FRACTION)
    if not is_val.any() and not has_split.all():
        is_val[np.where(has_split, np.inf, uniform_hashes).argmin()] = True
    return np.array(["train", "val"], dtype=object)[is_val.astype(int)]
