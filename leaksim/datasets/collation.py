"""Dataset items that torch's `default_collate` stacks quickly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map  # its documented extension point


class Window(dict[str, Any]):
    """An item of a dataset. It differs from a dict only in its entry in `default_collate_fn_map`."""


def _collate_windows(windows: Sequence[Window], *, collate_fn_map: dict[Any, Any]) -> dict[str, Any]:
    """Return what `collate` does for plain dicts, with one tensor conversion for each key instead of each array."""
    batch = {}
    for key, first_value in windows[0].items():
        values = [window[key] for window in windows]
        is_array = isinstance(first_value, np.ndarray)
        batch[key] = torch.from_numpy(np.array(values)) if is_array else collate(values, collate_fn_map=collate_fn_map)
    return batch


default_collate_fn_map[Window] = _collate_windows
