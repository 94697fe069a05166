import numpy as np
import pytest
from PIL import Image

from leaksim.errors import InputError
from leaksim.render import theme
from leaksim.viewer.recording import write_recording
from tests.render.helpers import decode_video

WIDTH_PX, HEIGHT_PX = 101, 75


def generate_moving_square(frame_count):
    for frame_index in range(frame_count):
        frame = np.full((HEIGHT_PX, WIDTH_PX, 3), theme.ROAD_COLOR, np.uint8)
        frame[20:40, 2 * frame_index : 2 * frame_index + 20] = theme.PREDICTION_COLOR
        yield frame


@pytest.mark.parametrize("fps", [10, 30])
def test_gif_round_trips_frames_and_duration(tmp_path, fps):
    write_recording(tmp_path / "a.GIF", generate_moving_square(30), fps)
    duration_ms = 0
    with Image.open(tmp_path / "a.GIF") as gif:
        assert gif.n_frames == 30
        for frame_index, expected in enumerate(generate_moving_square(30)):
            gif.seek(frame_index)
            duration_ms += gif.info["duration"]
            assert np.array_equal(gif.convert("RGB"), expected)
    assert duration_ms == 30_000 / fps


def test_gif_keeps_every_color_of_the_theme(tmp_path):
    colors = [color for name, color in vars(theme).items() if name.endswith("_COLOR")]
    frame = np.array([colors + [lamp.color for lamp in theme.SIGNAL_LAMPS.values()]], np.uint8)
    write_recording(tmp_path / "a.gif", [frame], 10)
    with Image.open(tmp_path / "a.gif") as gif:
        np.testing.assert_allclose(np.array(gif.convert("RGB"), int), frame, atol=4)


def test_mp4_with_odd_dimensions_round_trips(tmp_path):
    pytest.importorskip("av")
    path = tmp_path / "a: %d.mp4"
    write_recording(path, generate_moving_square(30), 20)
    frames, duration_s = decode_video(path.rename(tmp_path / "a.mp4"))
    assert len(frames) == 30
    assert duration_s == pytest.approx(1.5)
    expected = list(generate_moving_square(30))[-1]
    assert np.abs(frames[-1][:HEIGHT_PX, :WIDTH_PX].astype(int) - expected).mean() < 4


def test_failed_recording_preserves_existing_file(tmp_path):
    def generate_frames_then_fail():
        yield from generate_moving_square(3)
        raise InputError("injected failure")

    (tmp_path / "a.gif").write_text("old")
    with pytest.raises(InputError):
        write_recording(tmp_path / "a.gif", generate_frames_then_fail(), 10)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
