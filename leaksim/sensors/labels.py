"""Semantic label sets. Arrays of the same shape use different sets, so every answer must declare one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


def _match_labels(labels: np.ndarray, targets: tuple[int, ...]) -> np.ndarray:
    """Compute `np.isin(labels, targets)` without its upcast of 8-bit labels, which is ten times slower."""
    mask = np.zeros(labels.shape, dtype=bool)
    for target in targets:
        mask |= labels == target
    return mask


@dataclass(frozen=True)
class LabelSet:
    """The meaning of the labels 0 to `label_count` - 1."""

    vehicle_labels: tuple[int, ...]
    non_static_labels: tuple[int, ...] = ()
    """Labels that odometry ignores besides vehicles: pedestrians, cycles and the sky."""
    free_label: int | None = None
    """The label of free space in an occupancy grid."""
    label_count: int = 256

    def get_vehicle_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return the mask of `labels` that are vehicles."""
        return _match_labels(labels, self.vehicle_labels)

    def get_static_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return the mask of `labels` that odometry may use."""
        return ~_match_labels(labels, self.vehicle_labels + self.non_static_labels)


LABEL_SETS = {
    "occ3d": LabelSet((3, 4, 5, 9, 10), (2, 6, 7, 17), free_label=17, label_count=18),
    "openocc": LabelSet((0, 1, 2, 3, 4), (5, 6, 7, 16), free_label=16, label_count=17),
    "omninwm": LabelSet((3,), (2, 4, 5), label_count=9),
}
