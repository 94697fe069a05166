"""The viewer's frame rate at 1280 × 720, including planning, on one thread and with no display.

    python benchmarks/frames.py [TRACK_TABLE]

Each result covers one whole episode at 60 frames per simulated second. As in the window, the episode is
precomputed at one decision per frame, so the slowest frames are those that include planning.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pygame
from measure import BenchmarkResult, print_results

from leaksim.log_options import LogOptions
from leaksim.units import FloatArray
from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.controls import InputController
from leaksim.viewer.drawing.frame import FrameRenderer
from leaksim.viewer.event_loop import WINDOW_FPS, draw_window_frame

_ROLLING_WINDOW_FRAMES = 60


def measure_frame_durations(config: ViewerConfig) -> FloatArray:
    """Return the wall-clock duration in s of each frame of the first episode of `config`, after a warm-up."""
    surface = pygame.Surface(config.size, depth=32)
    renderer = FrameRenderer()
    warmup_controller = InputController(create_session(config))
    for _ in range(WINDOW_FPS):
        draw_window_frame(warmup_controller, renderer, surface, 1 / WINDOW_FPS)
    controller = InputController(create_session(config))
    durations_s = []
    while controller.session.time_s < controller.session.end_time_s:
        start_time_s = time.perf_counter()
        draw_window_frame(controller, renderer, surface, 1 / WINDOW_FPS)
        durations_s.append(time.perf_counter() - start_time_s)
    return np.array(durations_s)


def run_benchmarks(data: Path | None = None) -> list[BenchmarkResult]:
    """Return rows for `paper`, `dense` and, if `data` is a log with train scenes, its first scene that has a lead."""
    configs = {"`paper`": ViewerConfig(scenario="paper"), "`dense`": ViewerConfig(scenario="dense")}
    if data:
        configs["a real scene"] = ViewerConfig(data=data, options=LogOptions(has_lead=True))
    rows = []
    for source_name, config in configs.items():
        for layout, k in (("one panel", (1.0,)), ("two panels", (0.0, 2.0))):
            durations_s = measure_frame_durations(replace(config, k=k))
            min_fps = _ROLLING_WINDOW_FRAMES / np.convolve(durations_s, np.ones(_ROLLING_WINDOW_FRAMES), "valid").max()
            detail = (
                f"{len(durations_s):,} frames; {len(durations_s) / durations_s.sum():.0f} a second overall; "
                f"99% under {1e3 * np.quantile(durations_s, 0.99):.1f} ms"
            )
            workload = f"Viewer on {source_name}, {layout}: the slowest {_ROLLING_WINDOW_FRAMES} frames"
            rows.append(
                BenchmarkResult(workload, "1280 × 720, planning included", min_fps, "fps", 60, None, False, detail)
            )
    return rows


if __name__ == "__main__":
    print_results(run_benchmarks(Path(sys.argv[1]) if sys.argv[1:] else None))
