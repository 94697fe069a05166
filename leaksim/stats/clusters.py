"""Clusters of scenes that overlap in time, which are the independent units of every confidence interval."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from leaksim.scenes.sources import get_cluster_name
from leaksim.units import FloatArray, IntArray


def assign_clusters(scene_names: Iterable[Any]) -> IntArray:
    """Return the cluster index [scenes] of each of `scene_names`, numbered in order of first appearance.

    Clips named `<recording>@<start>s#<track>` share a cluster if they share the part before `#`. Every other entry is
    its own cluster.
    """
    index_by_key: dict[str | int, int] = {}
    names = map(str, scene_names)
    keys = (index if (cluster := get_cluster_name(name)) == name else cluster for index, name in enumerate(names))
    return np.array([index_by_key.setdefault(key, len(index_by_key)) for key in keys], dtype=np.int64)


def count_clusters(scene_names: Iterable[Any]) -> int:
    """Return the number of clusters among `scene_names`."""
    return int(assign_clusters(scene_names).max(initial=-1)) + 1


def sum_by_cluster(values: FloatArray, cluster_indices: IntArray) -> FloatArray:
    """Sum `values` [..., scenes] by `cluster_indices` [scenes], from `assign_clusters`: [..., clusters]."""
    cluster_count = cluster_indices.max(initial=-1) + 1
    if cluster_count == len(cluster_indices):
        return values
    sums = np.zeros((*values.shape[:-1], cluster_count))
    np.add.at(sums.T, cluster_indices, values.T)
    return sums
