"""Initialization of the display and the window."""

import os
import sys

import pygame

from leaksim.errors import InputError

_HEADLESS_DRIVERS = ("offscreen", "dummy", "evdev")
"""The SDL video drivers that display nothing."""
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")


def require_display(hint: str, allow_headless: bool = False) -> None:
    """Initialize pygame's display, or raise an `InputError` that ends with `hint` if there is none.

    With `allow_headless`, a headless video driver is accepted if `SDL_VIDEODRIVER` selects it.
    """
    if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):
        # Checked first, because SDL would print its own errors.
        raise InputError(f"no display: DISPLAY and WAYLAND_DISPLAY are not set; {hint}")
    try:
        pygame.display.init()
    except pygame.error as error:
        raise InputError(f"no display: {error}; {hint}") from None
    driver = pygame.display.get_driver()
    if driver in _HEADLESS_DRIVERS and not (allow_headless and os.environ.get("SDL_VIDEODRIVER")):
        pygame.display.quit()
        raise InputError(f"no display: the SDL video driver is {driver}; {hint}")


def open_window(size_px: tuple[int, int]) -> None:
    """Open a resizable window of `size_px`, width and height. `pygame.display.get_surface()` returns its surface."""
    pygame.display.set_caption("leaksim")
    pygame.display.set_mode(size_px, pygame.RESIZABLE)
