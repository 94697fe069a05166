"""Exports of listed sample tokens, and the tokens and cameras that a request carries."""

import json

import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.scenes.logs.nuscenes_cameras import read_cameras
from leaksim.studies import export

KEY_FRAME_TIMES_S = np.cumsum([0.0, *[0.6] * 7, *[0.5] * 14])
"""After seven long intervals, every key frame is 0.2 s from a decision time."""
TOKENS = [f"{index:02d}{'ab' * 15}" for index in range(len(KEY_FRAME_TIMES_S))]


@pytest.fixture(scope="module")
def tracks():
    """A log in which the ego drives at 5 m/s, 12 m behind a lead at the same speed that pulls away by 0.1 m/s."""
    columns = {"scene": "a", "split": "val", "time": KEY_FRAME_TIMES_S, "category": "car", "y": 0.0, "heading": 0.0}
    columns |= {"length": 4.0, "width": 1.8}
    ego = pd.DataFrame(columns | {"track": "ego", "x": 5 * KEY_FRAME_TIMES_S, "sample_token": TOKENS})
    lead = pd.DataFrame(columns | {"track": "lead", "x": 12 + 5.1 * KEY_FRAME_TIMES_S, "sample_token": ""})
    return pd.concat([ego, lead])


def test_listed_sample_starts_at_its_key_frame_with_neighbors_by_index(tracks, tmp_path):
    exchange = export(tmp_path, "dome", data=tracks, samples=[TOKENS[7], TOKENS[1], TOKENS[-2]], probe_windows=0)
    request = json.loads((tmp_path / "requests" / "0000-logged.json").read_bytes())
    assert (len(exchange), request["sample_token"], request["time"]) == (1, TOKENS[7], pytest.approx(4.2))
    assert [sample["token"] for sample in request["samples"]] == TOKENS[4:14]
    assert exchange.read_case(0).initial_poses[0, 0] == pytest.approx(12.42, abs=1e-3)
    assert exchange.manifest.notes[-1].endswith(f"of their scene: {TOKENS[1]} {TOKENS[-2]}")


@pytest.mark.parametrize(
    "template",
    [
        "\ufeffsample_token\r\n{0}\r\n\r\n{1}\r\n",
        '["{0}", "{1}"]',
        "# windows\nscene;token\na;{0}\na;{1} # last\na;{0}",
    ],
)
def test_token_file_may_have_headers_quotes_and_other_columns(tracks, tmp_path, template):
    (path := tmp_path / "tokens.txt").write_text(template.format(TOKENS[9], TOKENS[8].upper()), "utf-8")
    export(tmp_path / "out", "vista", data=tracks, samples=path, probe_windows=0)
    requests = [json.loads(path.read_bytes()) for path in sorted(tmp_path.glob("out/requests/*-logged.json"))]
    assert [request["sample_token"] for request in requests] == [TOKENS[9], TOKENS[8]]
    assert requests[0]["trajectory"] == pytest.approx([0, 2.5, 0, 5, 0, 7.5, 0, 10], abs=1e-3)


@pytest.mark.parametrize("text", [f"token\n{'f' * 32}\n{TOKENS[8]}", f"token\n1.2e+31\n{TOKENS[8]}"])
def test_unknown_token_error_names_its_line(tracks, tmp_path, text):
    (path := tmp_path / "tokens.txt").write_text(text)
    with pytest.raises(InputError, match=r"tokens\.txt, line 2: .* is not a sample token"):
        export(tmp_path / "out", data=tracks, samples=path)


def test_cameras_are_read_from_key_frames(tmp_path):
    calibration = {"token": "c", "sensor_token": "s", "translation": [1.7, 0, 1.5], "rotation": [0.5, -0.5, 0.5, -0.5]}
    frame = {"sample_token": "t", "calibrated_sensor_token": "c", "width": 16, "height": 9}
    tables = {
        "scene": [],
        "sensor": [{"token": "s", "channel": "CAM_FRONT"}],
        "calibrated_sensor": [calibration | {"camera_intrinsic": [[12, 0, 8], [0, 12, 4], [0, 0, 1]]}],
        "sample_data": [
            frame | {"filename": "samples/a.jpg", "is_key_frame": True},
            frame | {"filename": "sweeps/b.jpg", "is_key_frame": False},
        ],
    }
    for name, rows in tables.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    camera = read_cameras(tmp_path, ["t"])["t"]["CAM_FRONT"]
    assert (camera["file"], camera["intrinsics"][0]) == ("samples/a.jpg", [12, 0, 8])
    np.testing.assert_allclose(camera["camera_to_ego"][:3], [[0, 0, 1, 1.7], [-1, 0, 0, 0], [0, -1, 0, 1.5]], atol=1e-9)
