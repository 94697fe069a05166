"""The top-down pygame renderer shared by the environments, the viewer and recordings. Only windows need a display."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

from leaksim.render.env import EnvRenderer

__all__ = ["EnvRenderer"]
