"""Anti-aliased text, markers, lines and agent sprites on a pygame surface."""

import math
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pygame
from numpy.typing import NDArray
from pygame import Rect, Surface

from leaksim.portable.enums import AgentType
from leaksim.render.theme import BACKGROUND_COLOR, GROUND_COLOR, TEXT_COLOR, Color, blend_colors
from leaksim.units import FloatArray

type PixelPoint = Sequence[float] | FloatArray
type RgbFrame = NDArray[np.uint8]
"""An image [H, W, 3]."""

MAX_COORDINATE_PX = 2e4
"""The magnitude to which vertices are clipped before they are passed to pygame."""
_MAX_TEXT_LENGTH = 300
_SUPERSAMPLING = 4
"""Sprites are drawn at this multiple of their size and then downsampled."""
_MIN_AGENT_SIZES: dict[int, tuple[int, int]] = {
    AgentType.VEHICLE: (3, 2),
    AgentType.PEDESTRIAN: (9, 9),
    AgentType.CYCLIST: (16, 10),
    AgentType.STATIC_OBJECT: (6, 6),
}
"""Length and width in layout units."""
_POLYGON_MARKER_VERTICES = {
    "triangle": [(0, -1), (1, 0.8), (-1, 0.8)],
    "triangle_down": [(0, 1), (1, -0.8), (-1, -0.8)],
    "diamond": [(0, -1), (1, 0), (0, 1), (-1, 0)],
    "square": [(-0.8, -0.8), (0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)],
}


class AgentStyle(NamedTuple):
    """The color of an agent's sprite, and the opacity of its fill and of its outline, each 0 to 255."""

    color: Color
    fill_alpha: int = 255
    outline_alpha: int = 0


@lru_cache(maxsize=64)
def _load_font(size_px: int, is_bold: bool) -> pygame.font.Font:
    """Load DejaVu Sans from Matplotlib's data directory, without importing Matplotlib."""
    module_spec = find_spec("matplotlib")
    assert module_spec and module_spec.origin
    pygame.font.init()
    pygame.register_quit(_load_font.cache_clear)  # any call to pygame.quit() invalidates the fonts
    file_name = "DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf"
    return pygame.font.Font(Path(module_spec.origin).parent / "mpl-data" / "fonts" / "ttf" / file_name, size_px)


@lru_cache(maxsize=1024)
def _render_text(text: str, size_px: int, color: Color, is_bold: bool, max_width_px: int | None) -> Surface:
    font = _load_font(size_px, is_bold)
    text = "".join(character if character.isprintable() else " " for character in text[:_MAX_TEXT_LENGTH])
    while max_width_px is not None and len(text) > 1 and font.size(text)[0] > max_width_px:
        text = text[:-2] + "…"
    return font.render(text, True, color)


def _create_supersampled_surface(width_px: int, height_px: int, color: Color) -> Surface:
    surface = Surface((width_px * _SUPERSAMPLING, height_px * _SUPERSAMPLING), pygame.SRCALPHA)
    surface.fill((*color, 0))  # downsampled edges then blend with `color` instead of black
    return surface


@lru_cache(maxsize=256)
def _render_marker(shape: str, color: Color, radius_px: int) -> Surface:
    side_px = 2 * radius_px + 2
    surface = _create_supersampled_surface(side_px, side_px, color)
    center = side_px * _SUPERSAMPLING / 2
    radius = radius_px * _SUPERSAMPLING
    if shape in _POLYGON_MARKER_VERTICES:
        pygame.draw.polygon(surface, color, (center + radius * np.array(_POLYGON_MARKER_VERTICES[shape])).tolist())
    elif shape == "cross":
        top, bottom = center - 0.6 * radius, center + 0.6 * radius
        for dx in (0.6 * radius, -0.6 * radius):
            pygame.draw.line(surface, color, (center - dx, top), (center + dx, bottom), round(0.4 * radius))
    elif shape == "ring":
        pygame.draw.circle(surface, color, (center, center), radius, max(radius // 6, _SUPERSAMPLING))
    else:
        pygame.draw.circle(surface, color, (center, center), 0.85 * radius)
    return pygame.transform.smoothscale(surface, (side_px, side_px))


@lru_cache(maxsize=1024)
def _render_agent(agent_type: int, length_px: int, width_px: int, style: AgentStyle) -> Surface:
    """Render a right-facing `length_px` × `width_px` agent in `style`, with a transparent border of one pixel."""
    surface = _create_supersampled_surface(length_px + 2, width_px + 2, style.color)
    body_rect = Rect(_SUPERSAMPLING, _SUPERSAMPLING, length_px * _SUPERSAMPLING, width_px * _SUPERSAMPLING)
    outline_width = max(body_rect.h // 10, _SUPERSAMPLING)
    _draw_agent_body(surface, agent_type, body_rect, (*style.color, style.fill_alpha), 0)
    if style.fill_alpha > 100 and width_px >= 6:
        detail_color = (*blend_colors(style.color, BACKGROUND_COLOR, 0.6), style.fill_alpha)
        if agent_type == AgentType.VEHICLE:
            _draw_windshields(surface, body_rect, detail_color)
        elif agent_type == AgentType.STATIC_OBJECT:
            pygame.draw.line(surface, detail_color, body_rect.topleft, body_rect.bottomright, _SUPERSAMPLING + 2)
            pygame.draw.line(surface, detail_color, body_rect.bottomleft, body_rect.topright, _SUPERSAMPLING + 2)
    if style.outline_alpha:
        _draw_agent_body(surface, agent_type, body_rect, (*style.color, style.outline_alpha), outline_width)
    return pygame.transform.smoothscale(surface, (length_px + 2, width_px + 2))


def _draw_agent_body(surface: Surface, agent_type: int, rect: Rect, rgba: tuple[int, ...], line_width: int) -> None:
    """Draw the shape of `agent_type` in `rect`: filled if `line_width` is 0, and otherwise its outline."""
    match agent_type:
        case AgentType.PEDESTRIAN:
            pygame.draw.ellipse(surface, rgba, rect, line_width)
        case AgentType.CYCLIST:
            notch = (rect.left + 0.22 * rect.w, rect.centery)
            pygame.draw.polygon(surface, rgba, [rect.midright, rect.topleft, notch, rect.bottomleft], line_width)
        case AgentType.STATIC_OBJECT:
            pygame.draw.rect(surface, rgba, rect, line_width)
        case _:
            rear_radius = round(0.22 * rect.h)
            front_radius = round(1.6 * rear_radius)
            corner_radii = (rear_radius, rear_radius, front_radius, rear_radius, front_radius)
            pygame.draw.rect(surface, rgba, rect, line_width, *corner_radii)


def _draw_windshields(surface: Surface, body_rect: Rect, rgba: tuple[int, ...]) -> None:
    scale = min(body_rect.w / 4.5, body_rect.h / 1.7)
    for left, thickness in ((body_rect.right - 1.8 * scale, 0.6 * scale), (body_rect.left + 0.6 * scale, 0.35 * scale)):
        windshield_rect = Rect(left, body_rect.top + 0.16 * body_rect.h, thickness, 0.7 * body_rect.h)
        pygame.draw.rect(surface, rgba, windshield_rect, border_radius=round(0.2 * scale))


class Canvas:
    """Drawing primitives on `surface`.

    Positions are in pixels. Font sizes and marker radii are in layout units, each of which is `ui_scale` pixels.
    """

    def __init__(self, surface: Surface, ui_scale: float = 1.0) -> None:
        self.surface = surface
        self.ui_scale = ui_scale

    def scale_to_px(self, length: float) -> int:
        """Convert `length` from layout units to pixels."""
        return round(length * self.ui_scale)

    def measure_text(self, text: str, font_size: float = 13, is_bold: bool = False) -> int:
        """Return the width in pixels of `text` at `font_size`, in the bold face if `is_bold`."""
        return _render_text(text, self.scale_to_px(font_size), TEXT_COLOR, is_bold, None).get_width()

    def draw_text(
        self,
        text: str,
        position: PixelPoint,
        color: Color = TEXT_COLOR,
        font_size: float = 13,
        *,
        anchor: str = "midleft",
        is_bold: bool = False,
        max_width_px: int | None = None,
        has_background: bool = False,
    ) -> Rect:
        """Draw one line of text, and return its bounding rectangle.

        Args:
            text: the text. Unprintable characters are drawn as spaces.
            position: the pixel position of the anchor.
            color: the text color.
            font_size: the size in layout units.
            anchor: the name of the `Rect` attribute that is placed at `position`.
            is_bold: whether to use the bold face.
            max_width_px: the width beyond which the text is truncated with an ellipsis.
            has_background: whether to draw an opaque box behind the text.
        """
        sprite = _render_text(text, self.scale_to_px(font_size), color, is_bold, max_width_px)
        rect = sprite.get_rect(**{anchor: (round(position[0]), round(position[1]))})
        if has_background:
            pygame.draw.rect(
                self.surface,
                GROUND_COLOR,
                rect.inflate(self.scale_to_px(10), self.scale_to_px(3)),
                0,
                self.scale_to_px(4),
            )
        self.surface.blit(sprite, rect)
        return rect

    def draw_marker(self, shape: str, center: PixelPoint, color: Color, radius: float) -> None:
        """Draw a marker of `color` at `center`, with `radius` in layout units.

        `shape` is `circle`, `ring`, `cross`, `triangle`, `triangle_down`, `diamond` or `square`.
        """
        self._blit_centered(_render_marker(shape, color, max(self.scale_to_px(radius), 2)), center)

    def draw_agent(
        self,
        center: PixelPoint,
        angle: float,
        length_px: float,
        width_px: float,
        style: AgentStyle,
        agent_type: int = AgentType.VEHICLE,
    ) -> None:
        """Draw the shape of `agent_type` in `style` at `center`, rotated counterclockwise by `angle` rad.

        Its size is `length_px` × `width_px`, or the minimum size of its type if that is larger.
        """
        min_length, min_width = _MIN_AGENT_SIZES[agent_type]
        length_px, width_px = max(length_px, min_length * self.ui_scale), max(width_px, min_width * self.ui_scale)
        sprite = _render_agent(agent_type, round(length_px), round(width_px), style)
        if abs(math.remainder(angle, math.tau)) * length_px > 0.7:
            sprite = pygame.transform.rotozoom(sprite, math.degrees(angle), 1.0)
        self._blit_centered(sprite, center)

    def draw_polyline(self, points: Sequence[PixelPoint] | FloatArray, color: Color, is_bold: bool = False) -> None:
        """Draw a line of `color` through `points` [K, 2]. It is one pixel wide, or two if `is_bold`."""
        vertices = np.asarray(points).clip(-MAX_COORDINATE_PX, MAX_COORDINATE_PX)
        shifts = ((-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)) if is_bold else ((0, 0),)
        for shift in shifts:
            pygame.draw.aalines(self.surface, color, False, (vertices + shift).tolist())

    def _blit_centered(self, sprite: Surface, center: PixelPoint) -> None:
        left, top = center[0] - sprite.get_width() / 2, center[1] - sprite.get_height() / 2
        if abs(left) + abs(top) < 1e5:
            self.surface.blit(sprite, (round(left), round(top)))


def convert_surface_to_array(surface: Surface) -> RgbFrame:
    """Return a copy of the pixels of `surface`."""
    buffer = bytearray(pygame.image.tobytes(surface, "RGB"))
    return np.frombuffer(buffer, np.uint8).reshape(surface.get_height(), surface.get_width(), 3)
