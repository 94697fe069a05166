"""A script that runs `leaksim view`, and writes its state to `state.json` in the working directory after each frame."""

import json
import sys
from pathlib import Path

import pygame

from leaksim.cli import main
from leaksim.viewer import event_loop
from leaksim.viewer.event_loop import draw_window_frame


def draw_frame_and_write_state(controller, renderer, surface, elapsed_s):
    draw_window_frame(controller, renderer, surface, elapsed_s)
    session, regions, panels = controller.session, controller.hit_regions, controller.last_view.panels
    state = {
        "time_s": session.time_s,
        "is_paused": session.is_paused,
        "is_finished": all(timeline.is_finished for timeline in session.timelines),
        "is_help_open": controller.is_help_open,
        "window_id": pygame.display.get_wm_info()["window"],
        "size_px": surface.get_size(),
        "zoom": session.view_options.zoom,
        "pan_m": session.view_options.pan_m,
        "k": [panel.k for panel in panels],
        "focus_indices": [panel.highlighted_index for panel in panels],
        "betas": [panel.overlay.lead_betas[0, 3] if panel.overlay else None for panel in panels],
        "labels": [panel.label for panel in panels],
        "moves": [timeline.trace.executed_steps[0, :, 0].tolist() for timeline in session.timelines],
        "sliders": [list(panel.slider) for panel in regions.panels],
        "time_series": list(regions.time_series),
        "chart_markers_px": regions.panels[0].chart_markers_px.tolist(),
        "buttons": {key_name: button.center for key_name, button in regions.buttons.items()},
    }
    temporary_path = Path("state.tmp")
    temporary_path.write_text(json.dumps(state))
    temporary_path.replace("state.json")


if __name__ == "__main__":
    event_loop.draw_window_frame = draw_frame_and_write_state
    sys.exit(main(["view"]))
