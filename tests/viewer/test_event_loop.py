"""An end-to-end test of the window on a virtual X display, with real keyboard and mouse events."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageGrab

from leaksim.render import theme

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ("Xvfb", "xdotool"))), reason="needs Xvfb and xdotool")

VIEWER_SCRIPT_PATH = Path(__file__).with_name("instrumented_viewer.py")
STATE_TIMEOUT_S = 180


@dataclass
class WindowDriver:
    """Sends input to a viewer process, and polls the state that it writes."""

    state_path: Path
    display: str
    process: subprocess.Popen

    def run_xdotool(self, *arguments):
        environment = os.environ | {"DISPLAY": self.display}
        subprocess.run(["xdotool", *map(str, arguments)], env=environment, check=True, timeout=60)

    def drag_mouse(self, start, end):
        self.run_xdotool("mousemove", *map(round, start), "mousedown", 1, "mousemove", *map(round, end), "mouseup", 1)

    def wait_until(self, predicate):
        state = None
        deadline = time.monotonic() + STATE_TIMEOUT_S
        while time.monotonic() < deadline and self.process.poll() is None:
            if self.state_path.exists():
                state = json.loads(self.state_path.read_text())
                if predicate(state):
                    return state
            time.sleep(0.02)
        pytest.fail(f"the viewer exited or timed out after {STATE_TIMEOUT_S} s; last state: {state}")


@pytest.fixture
def window(tmp_path):
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x720x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            display = f":{server.stdout.readline().strip()}"
            environment = os.environ | {"DISPLAY": display, "SDL_VIDEODRIVER": "x11"}
            with subprocess.Popen([sys.executable, VIEWER_SCRIPT_PATH], cwd=tmp_path, env=environment) as viewer:
                try:
                    yield WindowDriver(tmp_path / "state.json", display, viewer)
                finally:
                    viewer.kill()
        finally:
            server.terminate()


def get_point_in_rect(rect, width_fraction):
    left, top, width, height = rect
    return left + width_fraction * width, top + height / 2


def test_window_handles_slider_pause_scrub_branch_and_quit(window):
    window.wait_until(lambda state: state["time_s"] > 2.2)
    window.run_xdotool("mousemove", 600, 200, "key", "space", "key", "Home")
    initial = window.wait_until(lambda state: state["is_paused"] and state["time_s"] == 2 and state["is_finished"])
    screenshot = np.array(ImageGrab.grab(xdisplay=window.display))
    for color in (theme.EGO_COLOR, theme.AGENT_COLOR, theme.ROAD_COLOR):
        assert (screenshot == color).all(axis=-1).sum() > 300

    window.run_xdotool("mousemove", *map(round, initial["chart_markers_px"][9]))
    window.wait_until(lambda state: state["focus_indices"] == [9])
    slider = initial["sliders"][0]
    window.drag_mouse(get_point_in_rect(slider, 1 / 3), get_point_in_rect(slider, 2 / 3))
    dosed = window.wait_until(lambda state: state["k"] == [2] and state["is_finished"])
    assert dosed["betas"][0] > 1.5 * initial["betas"][0] > 0.5
    assert dosed["time_s"] == 2

    time_axis = initial["time_series"]
    window.drag_mouse(get_point_in_rect(time_axis, 0.9), get_point_in_rect(time_axis, 0.256))
    window.wait_until(lambda state: 12 < state["time_s"] < 12.5)
    window.run_xdotool("key", "Left")
    window.wait_until(lambda state: state["time_s"] == 12)
    window.run_xdotool("key", "b")
    branched = window.wait_until(lambda state: state["k"] == [2, 0] and state["is_finished"])
    np.testing.assert_array_equal(branched["moves"][0], dosed["moves"][0])
    assert branched["moves"][1][:20] == dosed["moves"][0][:20]
    assert branched["moves"][1] != dosed["moves"][0]

    window.run_xdotool("keydown", "w")
    window.wait_until(lambda state: state["labels"][1].startswith("manual control"))
    window.run_xdotool("keyup", "w", "mousemove", 600, 150, "click", 4)
    window.drag_mouse((600, 150), (500, 150))
    window.wait_until(lambda state: state["zoom"] > 1 and state["pan_m"][0] < 0)
    window.run_xdotool("mousemove", *branched["buttons"]["H"], "click", 1)
    window.wait_until(lambda state: state["is_help_open"])
    window.run_xdotool("windowsize", initial["window_id"], 900, 600)
    window.wait_until(
        lambda state: state["size_px"] == [900, 600] and state["time_series"][0] + state["time_series"][2] < 900
    )
    window.run_xdotool("mousemove", 300, 300, "key", "q")
    assert window.process.wait(60) == 0
