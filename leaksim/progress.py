"""Progress bars: a widget in a notebook that has ipywidgets, and text elsewhere."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any

from tqdm import TqdmWarning

with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # it warns in a notebook without ipywidgets
    from tqdm.auto import tqdm


def is_output_interactive() -> bool:
    """Return whether standard error goes to a terminal or a notebook, rather than to a file or a pipe."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def create_progress_bar(items: Iterable[Any] | None, description: str, is_enabled: bool, **options: Any) -> tqdm:
    """Create a progress bar that appears after 1 s, and is removed when it completes.

    Args:
        items: the items to iterate over, or None for a bar that is advanced with `update`.
        description: the bar's label.
        is_enabled: whether the bar is shown.
        options: other keywords of `tqdm`, such as `total` and `unit`.
    """
    return tqdm(items, description, disable=not is_enabled, leave=False, delay=1, mininterval=0.5, **options)
