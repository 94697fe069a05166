import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from leaksim.cli import main
from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.event_loop import render_frames
from tests.viewer.helpers import PLUGIN_NAME


def test_recording_has_requested_length_past_end_of_scene(tmp_path):
    path = tmp_path / "new" / "a.gif"
    flags = ["--model", PLUGIN_NAME, "--start", "41.5", "--seconds", "1.5", "--fps", "10", "--size", "640", "400"]
    assert main(["view", *flags, "--record", str(path)]) == 0
    with Image.open(path) as gif:
        first_frame = np.array(gif.convert("RGB"))
        gif.seek(14)
        assert gif.n_frames == 15
        assert (first_frame != np.array(gif.convert("RGB"))).mean() > 0.01


def test_live_session_does_not_import_pandas(tmp_path):
    code = "import sys; from leaksim.cli import main; sys.exit(main(sys.argv[1:]) or 'pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "view", "--record", tmp_path / "a.png"], check=True)


@pytest.mark.parametrize("sample", ["sensor", "forecasting"])
def test_plugin_renders_each_argoverse_sample(data_directory, sample):
    config = ViewerConfig(data=data_directory / "argoverse2" / sample, model=PLUGIN_NAME, k=(0.0, 1.0))
    session = create_session(config)
    frames = [frame[100:150].copy() for frame in render_frames(session, (640, 400), 2, None)]
    assert session.time_s == session.end_time_s
    assert len(frames) > 5
    assert (frames[0] != frames[-1]).any()


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("", "no display: the SDL video driver is dummy; write a recording instead, with --record"),
        ("--seconds 3", "--record"),
        ("--record a.avi", "must end in .gif, .mp4, .png"),
        ("--record a.mp4", "pip install 'leaksim[video]'"),
        ("--record old.gif", "--overwrite"),
        ("--record a.gif --seconds nan", "--seconds must be between"),
        ("--record a.gif --fps 5", "--fps must be between 10 and 50"),
        ("--record a.gif --k 0 1 3", "at most two panels, not 3"),
        ("--record a.gif --size 100000 720", "width in --size"),
        ("--record a.gif --scene val-3", "unknown scene"),
        ("--record a.gif --arm oracle", "requires RUN_DIR"),
        ("--record a.gif --model PLUGIN --start 99", "--start 99 is after the end of the scene"),
        ("--record a.gif --model PLUGIN --model-args fail_after_s=2", "injected failure (scene val-00000 at 2.5 s)"),
        ("--record a.gif .", "not a run directory"),
        ("--record a.gif RUN --k 1", "takes --k from the run"),
        ("--record a.gif RUN --arm k=2", "did you mean 'k=3'"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(
    flags, expected_message, sweep_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "old.gif").write_text("old")
    placeholders = {"PLUGIN": PLUGIN_NAME, "RUN": str(sweep_run.directory)}
    assert main(["view", *(placeholders.get(argument, argument) for argument in flags.split())]) == 2
    stderr = capsys.readouterr().err
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
