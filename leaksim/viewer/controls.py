"""The mapping from keyboard and mouse events to operations on a session."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pygame
from pygame.event import Event

from leaksim.units import DECISION_DT_S
from leaksim.viewer.config import ZOOM_RANGE
from leaksim.viewer.drawing.view_state import HitRegions, ViewState
from leaksim.viewer.session import ViewerSession

_HELP_ROWS = (
    ("mouse, ↑ ↓", "highlight a plan and show its prediction (Esc: the chosen plan)"),
    ("T", "tour: pause periodically and cycle through the plans"),
    ("slider, [ ], 0 to 3", "set k from the current decision onward"),
    ("Space, ← →, Home", "pause, step, go to the start; drag on the time series to seek"),
    ("B", "branch into a second panel with another k"),
    ("R", "branch with a repair; press again for the next repair"),
    ("Tab, X", "switch between the two panels, close the second"),
    ("W S A D", "manual control: accelerate, brake (harder with Shift), move left, move right"),
    ("Enter", "return control to the planner"),
    ("wheel, + −, drag, C", "zoom, pan, recentre on the ego"),
    (", .", "decrease or increase the lookahead time of the future boxes"),
    ("G", "show future boxes for all agents, or only for those in the ego's path"),
    ("E, Shift+E", "next event or reading of a stored run, previous one"),
    ("N, P", "next scene, previous scene"),
    ("H, Q", "help, quit"),
)
_ACCELERATIONS_BY_KEY = {pygame.K_w: (2.0, 4.0), pygame.K_s: (-3.0, -8.0)}
"""The acceleration in m/s² while a key is held, without and with Shift."""
_OFFSET_CHANGES_M = {"a": 0.5, "d": -0.5}
"""The change in the target lateral offset for each key press. Left is positive."""
_AUTO_REPEAT_KEYS = {"left", "right", "up", "down", "[", "]", "+", "=", "-", "a", "d"}
_KEYBOARD_K_STEP = 0.25
_SLIDER_K_STEP = 0.05
_ZOOM_FACTOR_PER_STEP = 1.15


class InputController:
    """Applies pygame events to `session`.

    Attributes:
        should_quit: whether the user has requested to close the window.
        is_help_open: whether the help dialog is displayed.
        hit_regions: the regions of the controls in the last frame.
        last_view: the contents of the last frame.
    """

    def __init__(self, session: ViewerSession) -> None:
        self.session = session
        self.should_quit = False
        self.is_help_open = False
        self.hit_regions = HitRegions()
        self.last_view: ViewState | None = None
        self._drag_handler: Callable[[Event], None] | None = None
        self._held_keys: list[int] = []
        self._is_hovering = False
        self._has_selected_plan = False

    def build_view(self, elapsed_s: float) -> ViewState:
        """Return the session's view `elapsed_s` after the last frame, with buttons, usage hints and help."""
        session = self.session
        self.last_view = view = session.build_view(elapsed_s)
        self._has_selected_plan |= session.selected_control is not None or session.tour_time_s is not None
        buttons = [
            ("Space", "play" if session.is_paused else "pause"),
            ("T", "tour" if session.tour_time_s is None else "end tour"),
            ("B", "branch"),
            ("R", "repair"),
        ]
        if len(view.panels) > 1:
            buttons.append(("X", "close"))
        if session.episode.events:
            buttons.append(("E", "event"))
        buttons += [("N", "next"), ("H", "help")]
        status = view.status or self._get_usage_hint(view)
        return replace(view, status=status, buttons=tuple(buttons), help_rows=_HELP_ROWS if self.is_help_open else ())

    def _get_usage_hint(self, view: ViewState) -> str:
        if self.session.time_s >= self.session.end_time_s:
            return "End of the episode. Home: restart. N: next scene."
        if self.session.current_mode.manual_control:
            return "Manual control: W, S, A, D. Enter returns control to the planner."
        if not self._has_selected_plan and view.panels[-1].overlay:
            return "Hover over a plan below to show its prediction (orange box)."
        return ""

    def handle_event(self, event: Event) -> None:
        """Apply one keyboard, mouse or window `event`."""
        match event.type:
            case pygame.QUIT:
                self.should_quit = True
            case pygame.KEYDOWN:
                self._handle_key_down(event)
            case pygame.KEYUP if event.key in self._held_keys:
                self._held_keys.remove(event.key)
                if event.key in _ACCELERATIONS_BY_KEY and self.session.active_timeline.mode.manual_control:
                    self._update_manual_control(0.0, event.mod, is_immediate=False)
            case pygame.MOUSEBUTTONDOWN if event.button == pygame.BUTTON_LEFT:
                self._handle_click(event)
            case pygame.MOUSEBUTTONUP if event.button == pygame.BUTTON_LEFT:
                self._drag_handler = None
            case pygame.MOUSEMOTION:
                (self._drag_handler or self._handle_hover)(event)
            case pygame.MOUSEWHEEL:
                self._change_zoom(event.y)

    # Keyboard

    def _handle_key_down(self, event: Event) -> None:
        character = getattr(event, "unicode", "")  # independent of the keyboard layout, unlike the key code
        is_printable = character.strip() and character.isascii() and character.isprintable()
        key_name = character.lower() if is_printable else pygame.key.name(event.key)
        if event.key not in self._held_keys:
            self._held_keys.append(event.key)
        elif key_name not in _AUTO_REPEAT_KEYS:
            return
        if event.key in _ACCELERATIONS_BY_KEY or key_name in _OFFSET_CHANGES_M:
            self._update_manual_control(_OFFSET_CHANGES_M.get(key_name, 0.0), event.mod)
        else:
            self.press_key("shift+e" if key_name == "e" and event.mod & pygame.KMOD_SHIFT else key_name)

    def press_key(self, key_name: str) -> None:
        """Run the command that is bound to `key_name`, a pygame key name. Unbound keys only clear the message."""
        session, view_options = self.session, self.session.view_options
        session.status_message = ""
        match key_name:
            case "space":
                session.is_paused = not session.is_paused
            case "left" | "right":
                session.step_decisions(1 if key_name == "right" else -1)
            case "home" | "end":
                session.seek_to(0.0 if key_name == "home" else session.end_time_s)
            case "up" | "down":
                self._select_adjacent_plan(1 if key_name == "up" else -1)
            case "escape":
                self.is_help_open = False
                session.selected_control = None
            case "t":
                session.tour_time_s = 0.0 if session.tour_time_s is None else None
            case "[" | "]":
                if (k := session.current_mode.k) is not None:
                    session.set_dose(k + _KEYBOARD_K_STEP if key_name == "]" else k - _KEYBOARD_K_STEP)
            case "0" | "1" | "2" | "3":
                session.set_dose(float(key_name))
            case "b":
                session.open_dose_branch()
            case "r":
                session.open_repair_branch()
            case "x":
                session.close_branch()
            case "tab":
                session.active_panel_index = (session.active_panel_index + 1) % len(session.timelines)
            case "return" | "enter":
                if session.active_timeline.mode.manual_control:
                    session.set_manual_control(None)
            case "+" | "=" | "-":
                self._change_zoom(-1 if key_name == "-" else 1)
            case "c":
                view_options.zoom = 1.0
                view_options.pan_m = (0.0, 0.0)
            case "," | ".":
                self._change_lookahead(DECISION_DT_S if key_name == "." else -DECISION_DT_S)
            case "g":
                view_options.show_all_futures = not view_options.show_all_futures
            case "e" | "shift+e":
                session.step_events(1 if key_name == "e" else -1)
            case "n" | "p":
                session.skip_episodes(1 if key_name == "n" else -1)
            case "h" | "?" | "f1":
                self.is_help_open = not self.is_help_open
            case "q":
                self.should_quit = True

    def _update_manual_control(self, offset_change_m: float, modifiers: int, is_immediate: bool = True) -> None:
        """Set the acceleration from the last held key and `modifiers`, and add `offset_change_m` to the target offset.

        `is_immediate` is as in `ViewerSession.set_manual_control`.
        """
        session = self.session
        held_keys = [key for key in self._held_keys if key in _ACCELERATIONS_BY_KEY]
        is_shift_held = bool(modifiers & pygame.KMOD_SHIFT)
        acceleration = _ACCELERATIONS_BY_KEY[held_keys[-1]][is_shift_held] if held_keys else 0.0
        _, offset_m = session.active_timeline.mode.manual_control or (0.0, 0.0)
        offset_m = float(np.clip(offset_m + offset_change_m, *session.episode.rollout_config.scene_config.offsets))
        session.selected_control = session.tour_time_s = None
        session.set_manual_control((acceleration, offset_m), is_immediate)

    def _select_adjacent_plan(self, direction: int) -> None:
        """Select the next candidate in order of acceleration: faster if `direction` is 1, slower if it is −1."""
        if self.last_view is None:
            return
        panels = self.last_view.panels
        panel = panels[min(self.session.active_panel_index, len(panels) - 1)]
        if panel.overlay is None:
            return
        plan_controls = panel.overlay.plan_controls
        sorted_controls = sorted({(acceleration, offset) for acceleration, offset in plan_controls.round(3).tolist()})
        current_control = self.session.selected_control or plan_controls[panel.highlighted_index]
        index = int(np.abs(np.array(sorted_controls) - current_control).sum(axis=1).argmin()) + direction
        self.session.selected_control = sorted_controls[min(max(index, 0), len(sorted_controls) - 1)]

    def _change_zoom(self, step_count: float) -> None:
        view_options = self.session.view_options
        view_options.zoom = float(np.clip(view_options.zoom * _ZOOM_FACTOR_PER_STEP**step_count, *ZOOM_RANGE))

    def _change_lookahead(self, change_s: float) -> None:
        view_options = self.session.view_options
        horizon_s = self.session.episode.rollout_config.horizon * DECISION_DT_S
        view_options.lookahead_s = float(np.clip(view_options.lookahead_s + change_s, DECISION_DT_S, horizon_s))

    # Mouse

    def _handle_click(self, event: Event) -> None:
        session, regions = self.session, self.hit_regions
        key_name = next((name for name, button in regions.buttons.items() if button.collidepoint(event.pos)), None)
        if key_name or self.is_help_open:
            self.press_key(key_name.lower() if key_name else "h")
            return
        if regions.time_series.inflate(16, 0).collidepoint(event.pos):
            session.is_paused = True
            self._drag_handler = self._drag_time_cursor
            self._drag_handler(event)
        for panel_index, panel in enumerate(regions.panels[: len(session.timelines)]):
            if panel.rect.collidepoint(event.pos):
                session.active_panel_index = panel_index
                self._drag_handler = self._drag_camera
                if panel.slider and panel.slider.inflate(24, 0).collidepoint(event.pos):
                    self._drag_handler = partial(self._drag_slider, track=panel.slider)
                    self._drag_handler(event)

    def _drag_time_cursor(self, event: Event) -> None:
        axis = self.hit_regions.time_series
        self.session.seek_to(float(np.interp(event.pos[0], (axis.left, axis.right), self.session.episode.time_range_s)))

    def _drag_slider(self, event: Event, track: pygame.Rect) -> None:
        k = float(np.interp(event.pos[0], (track.left, track.right), self.session.k_range))
        self.session.set_dose(round(k / _SLIDER_K_STEP) * _SLIDER_K_STEP)

    def _drag_camera(self, event: Event) -> None:
        view_options, pixels_per_m = self.session.view_options, self.hit_regions.pixels_per_m
        x, y = view_options.pan_m
        view_options.pan_m = x + event.rel[0] / pixels_per_m, y + event.rel[1] / pixels_per_m

    def _handle_hover(self, event: Event) -> None:
        """Select the nearest candidate in a chart under the cursor, or one on the road within 1 m of the cursor."""
        hovered_control = None
        panels = self.last_view.panels if self.last_view else []
        for panel, regions in zip(panels, self.hit_regions.panels, strict=False):
            is_in_chart = regions.candidate_chart.collidepoint(event.pos)
            markers_px = regions.chart_markers_px if is_in_chart else regions.road_markers_px
            distances_px = np.hypot(*(markers_px - event.pos).T)
            if panel.overlay and (is_in_chart or distances_px.min() < self.hit_regions.pixels_per_m):
                acceleration, offset = panel.overlay.plan_controls[distances_px.argmin()].tolist()
                hovered_control = acceleration, offset
        if hovered_control or self._is_hovering:
            self.session.selected_control = hovered_control
        self._is_hovering = hovered_control is not None
