"""The environments' `human` and `rgb_array` render modes."""

import pygame

from leaksim.errors import create_unknown_name_error
from leaksim.render.camera import TopDownCamera
from leaksim.render.canvas import Canvas, RgbFrame, convert_surface_to_array
from leaksim.render.road_drawing import draw_road
from leaksim.render.roads import RoadGeometry, build_road_geometry
from leaksim.render.traffic import TrafficState, create_end_label, draw_end_label, draw_scale_bar, draw_traffic
from leaksim.render.window import open_window, require_display
from leaksim.scenes import Source
from leaksim.sim import Simulator
from leaksim.storage import compute_hash
from leaksim.units import DECISION_DT_S, SIM_DT_S

_RENDER_MODES = ("human", "rgb_array")
_FRAME_SIZE_PX = (960, 368)
"""Width and height. Both are multiples of 16, so video encoders do not resize the frames."""
_FRAMES_PER_DECISION = 15
"""The number of interpolated frames for each step in `human` mode."""
_ROAD_CACHE_SIZE = 256


class EnvRenderer:
    """Renders one episode of a simulator in the render mode `mode`. Pickling preserves only the mode."""

    def __init__(self, mode: str) -> None:
        if mode not in _RENDER_MODES:
            raise create_unknown_name_error("render mode", mode, _RENDER_MODES)
        self.mode = mode
        self._road_cache: dict[str, RoadGeometry] = {}
        self._previous_frame_state: tuple[RoadGeometry, TrafficState] | None = None
        self._clock: pygame.time.Clock | None = None
        self._is_closed_by_user = False

    def __reduce__(self) -> tuple[type[EnvRenderer], tuple[str]]:
        return EnvRenderer, (self.mode,)

    def render(self, simulator: Simulator, episode_index: int = 0, source: Source | None = None) -> RgbFrame | None:
        """Render episode `episode_index` of `simulator`, on the map of `source` if it has one.

        In `rgb_array` mode, return the frame. In `human` mode, play the last step in a window and return None;
        nothing is displayed after the user closes the window.
        """
        road = self._get_road(simulator, episode_index, source)
        traffic = TrafficState.from_simulator(simulator, episode_index)
        if self.mode == "rgb_array":
            surface = pygame.Surface(_FRAME_SIZE_PX, depth=32)
            _draw_env_frame(surface, simulator, episode_index, road, traffic)
            return convert_surface_to_array(surface)
        traffic_states = [traffic]
        if self._previous_frame_state:
            last_road, last_traffic = self._previous_frame_state
            if last_road is road and traffic.time_s == last_traffic.time_s + DECISION_DT_S:
                fractions = [(index + 1) / _FRAMES_PER_DECISION for index in range(_FRAMES_PER_DECISION)]
                traffic_states = [last_traffic.interpolate_to(traffic, fraction) for fraction in fractions]
        self._previous_frame_state = road, traffic
        for frame_traffic in traffic_states:
            if window_surface := self._wait_for_next_frame():
                _draw_env_frame(window_surface, simulator, episode_index, road, frame_traffic)
                pygame.display.flip()
        return None

    def close(self) -> None:
        """Close the window, if one is open."""
        if self._clock:
            pygame.display.quit()
        self._clock = self._previous_frame_state = None

    def _wait_for_next_frame(self) -> pygame.Surface | None:
        """Block until the next frame is due. Return the window's surface, or None if the user has closed it."""
        if self._is_closed_by_user:
            return None
        if self._clock is None or pygame.display.get_surface() is None:
            require_display('use render_mode="rgb_array"', allow_headless=True)
            open_window(_FRAME_SIZE_PX)
            self._clock = pygame.time.Clock()
        self._clock.tick(_FRAMES_PER_DECISION / DECISION_DT_S)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self._is_closed_by_user = True
            self.close()
        return pygame.display.get_surface()

    def _get_road(self, simulator: Simulator, episode_index: int, source: Source | None) -> RoadGeometry:
        scene = simulator.scenes.take(slice(episode_index, episode_index + 1))
        cache_key = compute_hash(scene.names[0], scene.seeds[0], scene.agent_params["station"].tobytes())
        if cache_key not in self._road_cache:
            if len(self._road_cache) >= _ROAD_CACHE_SIZE:
                self._road_cache.clear()
            self._road_cache[cache_key] = build_road_geometry(scene, source)
        return self._road_cache[cache_key]


def _draw_env_frame(
    surface: pygame.Surface, simulator: Simulator, episode_index: int, road: RoadGeometry, traffic: TrafficState
) -> None:
    canvas = Canvas(surface)
    viewport = surface.get_rect()
    forward_range_m = 35.0 + 2.0 * simulator.scenes.agent_params["desired_speed"][episode_index, 0]
    camera = TopDownCamera.follow_route(
        viewport, simulator.routes[episode_index], traffic.ego_station, road.center_offset_m, forward_range_m
    )
    draw_road(canvas, camera, road, traffic.time_s)
    draw_traffic(canvas, camera, traffic)
    draw_scale_bar(canvas, camera)
    canvas.draw_text(
        str(simulator.scenes.names[episode_index]), (14, 18), max_width_px=viewport.w // 3, has_background=True
    )
    status_text = f"{traffic.speeds[0]:.1f} m/s    {traffic.time_s:.1f} s"
    canvas.draw_text(status_text, (viewport.right - 14, 18), anchor="midright", has_background=True)
    episode, ego_state = simulator.state.episodes[episode_index], simulator.state.agent_states[episode_index, 0]
    passes_road_end = ego_state["station"] + ego_state["speed"] * SIM_DT_S > episode["road_end_station"]
    if episode["is_done"] and (end_label := create_end_label(episode["crash"], passes_road_end)):
        draw_end_label(canvas, camera, end_label)
