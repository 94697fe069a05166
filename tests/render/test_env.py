import pickle

import gymnasium as gym
import numpy as np
import pytest

import leaksim.envs  # noqa: F401
from leaksim.errors import InputError
from leaksim.render import EnvRenderer, theme
from leaksim.scenes import Scenario, open_source
from tests.render.helpers import create_first_scene_simulator, decode_video

PARKED_VEHICLE_SCENARIO = """
[drivers.d]
desired_speed = 10
[ego]
driver = "d"
[planner]
takeover = 1.5
[[vehicles]]
name = "parked"
station = 30
offset = 3.5
"""


def find_color_bounding_box(frame, color):
    """Return the center and the size, in pixels, of the region of `frame` that has `color`."""
    rows, columns = np.nonzero((np.abs(frame.astype(int) - color) <= 2).all(axis=-1))
    top_left, bottom_right = np.array([columns.min(), rows.min()]), np.array([columns.max(), rows.max()])
    return (top_left + bottom_right) / 2, bottom_right - top_left + 1


def test_vehicles_are_drawn_at_their_positions_and_to_scale():
    simulator = create_first_scene_simulator(Scenario(PARKED_VEHICLE_SCENARIO))
    frame = EnvRenderer("rgb_array").render(simulator)[40:-40]  # without the captions
    ego_center_px, ego_size_px = find_color_bounding_box(frame, theme.EGO_COLOR)
    parked_center_px, _ = find_color_bounding_box(frame, theme.AGENT_COLOR)
    pixels_per_m = ego_size_px[0] / 4.5
    assert ego_size_px[1] / pixels_per_m == pytest.approx(1.9, abs=0.15)
    expected_m = [30 - simulator.state.agent_states["station"][0, 0], -3.5]  # the ego's left is up on the screen
    assert (parked_center_px - ego_center_px) / pixels_per_m == pytest.approx(expected_m, rel=0.04)


def test_record_video_writes_one_frame_per_step(tmp_path):
    pytest.importorskip("moviepy")
    env = gym.wrappers.RecordVideo(gym.make("leaksim/Sim-v0", render_mode="rgb_array"), str(tmp_path / "videos"))
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(4):
        assert not env.step(env.action_space.sample())[2]
    env.close()
    frames, duration_s = decode_video(next((tmp_path / "videos").glob("*.mp4")))
    assert len(frames) == 5
    assert duration_s == pytest.approx(5 / env.metadata["render_fps"])
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50


@pytest.mark.parametrize("mode", ["rgb_array", "human"])
def test_environment_pickles_after_rendering(mode, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = gym.make("leaksim/Sim-v0", render_mode=mode)
    env.reset(seed=0)
    frame = env.render()
    unpickled_env = pickle.loads(pickle.dumps(env))
    action = env.action_space.sample()
    assert np.array_equal(unpickled_env.render(), frame)
    assert (frame is None) == (mode == "human")
    assert unpickled_env.step(action)[1] == env.step(action)[1]
    env.close()
    unpickled_env.close()


def test_human_mode_without_display_suggests_rgb_array(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=r"no display.*rgb_array"):
        EnvRenderer("human").render(create_first_scene_simulator(open_source()))
