"""Validation of answer files: each error reports the file and the cause."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.sensors import StandIn, answer_all
from leaksim.studies import export, score_answers
from tests.sensors.helpers import ANSWER_FILE_NAME, edit_answer


def remove_translation(transforms):
    return transforms * [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("model_name", "changes", "message"),
    [
        ("i2-world", {"occupancy": lambda grids: grids.swapaxes(1, 3)}, r"occupancy has shape \(\d, 16, 200, 200\)"),
        ("i2-world", {"occupancy": lambda grids: grids[1:]}, "occupancy has shape"),
        ("i2-world", {"occupancy": lambda grids: grids / 2}, "must contain integers"),
        ("i2-world", {"label_set": None}, "vehicle labels are not specified"),
        ("i2-world", {"label_set": "occ-3d"}, "did you mean 'occ3d'"),
        ("i2-world", {"label_set": "openocc"}, "openocc labels are 0 to 16"),
        ("i2-world", {"occupancy": lambda grids: grids.clip(0, 16)}, "free space in openocc"),
        ("i2-world", {"key": "0000-counterfactual:0"}, "belongs to another request"),
        ("i2-world", {"version": 3}, "version 3"),
        ("i2-world", {"occupancy": None}, "expected exactly one of tracks"),
        ("sparseworld-tc", {"voxels": lambda voxels: voxels - 100}, "indices within"),
        ("sparseworld-tc", {"voxel_labels": lambda labels: labels[1:]}, "voxel_labels has shape"),
        ("omninwm", {"depth": lambda depth: depth / 256}, "uint16 in units of 1/256 m"),
        ("omninwm", {"labels": lambda labels: labels[:, :2]}, "labels has shape"),
        ("omninwm", {"camera_to_ego": remove_translation}, "ori_cam2ego_all"),
        ("omninwm", {"camera_to_ego": np.linalg.inv}, "must rotate x right"),
        ("omninwm", {"intrinsics": lambda intrinsics: intrinsics * [[2], [2], [1]]}, "scale them with the image"),
        ("vista", {"rgb": lambda rgb: rgb / 255}, "rgb must be uint8"),
        ("vista", {"boxes": [[0, 0.1, 0.1, 0.5, 0.5]]}, "not normalized coordinates"),
        ("vista", {"boxes": [[0, 50, 30, 9, 9]]}, "x0, y0, x1, y1"),
        ("poses", {"tracks": lambda tracks: tracks[1:]}, "tracks has shape"),
        ("poses", {"tracks": lambda tracks: tracks + 2000}, "not in the map frame"),
    ],
)
def test_invalid_answer_error_reports_file_and_cause(answered_exchange_factory, model_name, changes, message):
    directory = answered_exchange_factory(model_name)
    edit_answer(directory, **changes)
    with pytest.raises(InputError, match=f"{ANSWER_FILE_NAME}: .*{message}"):
        score_answers(directory)


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.99])
def test_truncated_answer_prints_one_line_and_writes_no_run(answered_exchange_factory, fraction, tmp_path, capsys):
    directory = answered_exchange_factory("i2-world")
    path = directory / "answers" / ANSWER_FILE_NAME
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    capsys.readouterr()
    assert main(["score", str(directory), "--out", str(tmp_path / "run")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{ANSWER_FILE_NAME}: the file is truncated" in line
    assert not (tmp_path / "run").exists()


def test_answer_from_another_export_is_rejected(answered_exchange_factory, tmp_path):
    other_directory = export(tmp_path / "other", episodes=1, seed=1).directory
    shutil.copytree(answered_exchange_factory("poses") / "answers", other_directory / "answers", dirs_exist_ok=True)
    with pytest.raises(InputError, match="belongs to another request"):
        score_answers(other_directory)


def test_answers_are_never_unpickled(answered_exchange_factory, tmp_path):
    class TouchOnUnpickle:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    directory = answered_exchange_factory("poses")
    edit_answer(directory, key=np.array([TouchOnUnpickle()], dtype=object))
    with pytest.raises(InputError, match="pickled objects, which are never loaded"):
        score_answers(directory)
    answer_all(directory, StandIn(directory, 0.0))
    assert not (tmp_path / "unpickled").exists()


def test_answer_above_uncompressed_size_limit_is_rejected(answered_exchange_factory, monkeypatch):
    monkeypatch.setattr("leaksim.sensors.answer_validation.MAX_ANSWER_BYTES", 10**6)
    with pytest.raises(InputError, match="uncompressed size exceeds 1,000,000 bytes"):
        score_answers(answered_exchange_factory("i2-world"))
