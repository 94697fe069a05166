"""The standalone script that converts a model's output to answer files."""

import os
import subprocess
import sys

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.sensors import StandIn, answer_all, open_exchange
from leaksim.sensors.output_conversion import convert_output
from leaksim.studies import score_answers
from tests.sensors.helpers import create_stand_in, edit_answer

ZERO_GRIDS = np.zeros((6, 200, 200, 16), np.uint8)
ZERO_IMAGES = np.zeros((6, 3, 33, 2, 2))


def test_omninwm_depth_and_semantic_colors_are_decoded():
    depth, semantics = np.full((2, 6, 3, 33, 1, 2), -1.0)
    depth[1, :, 5, 0, 0] = -0.9, -0.8, -0.7  # 50 x (-0.8 + 1) = 10 m
    semantics[1, :, 5, 0] = np.array([(240, 170, 20), (10, 200, 180)]).T / 127.5 - 1  # near the car and road colors
    cameras = {"intrinsics": np.zeros((6, 3, 3)), "camera_to_ego": np.zeros((6, 4, 4))}
    answer = convert_output("omninwm", {"depth": depth, "semantics": semantics, **cameras}, [5])
    assert answer["depth"][0, 0, 0].tolist() == [2560, 0]
    assert answer["labels"][0, 0, 0].tolist() == [3, 1]


@pytest.mark.parametrize(
    ("model_name", "output", "message"),
    [
        ("i2-world", ZERO_GRIDS, "must be a dict of arrays"),
        ("i2-world", {"labels": ZERO_GRIDS}, "vehicle labels are not specified"),
        ("i2-world", {"labels": ZERO_GRIDS[None], "label_set": "occ3d"}, r"labels has shape \(1, 6, 200, 200, 16\)"),
        ("dome", {"labels": ZERO_GRIDS, "label_set": "occ3d"}, "'logits' is missing"),
        ("dome", {"logits": np.broadcast_to(np.nan, (10, 200, 200, 16, 1))}, "NaN"),
        ("sparseworld-tc", {"occ_loc": [np.zeros((3, 5))] * 4}, r"an array \(n, 3\) for each frame"),
        ("omninwm", {"semantics": ZERO_IMAGES + 0.5}, r"scaled to \[-1, 1\]"),
        ("omninwm", {"semantics": ZERO_IMAGES - 1, "depth": ZERO_IMAGES + 30}, r"depth must be scaled to \[-1, 1\]"),
        ("poses", {"depth": np.ones((1, 1, 2, 2), np.uint16)}, "floats in meters"),
        ("poses", {"occupancy": [[300]], "label_set": "occ3d"}, "from 0 to 255"),
    ],
)
def test_convert_output_rejects_invalid_output(model_name, output, message):
    with pytest.raises(ValueError, match=message):
        convert_output(model_name, output, [0])


def test_omninwm_loader_calibration_and_unclamped_bfloat16_are_accepted():
    torch = pytest.importorskip("torch")
    images = torch.full((6, 3, 33, 16, 16), -0.75, dtype=torch.bfloat16)
    images[1, :, 5, 0, 0] = 1.6
    intrinsics = torch.arange(6.0).reshape(1, 6, 1, 1, 1).expand(1, 6, 33, 3, 3)
    cameras = {"intrinsics": intrinsics, "camera_to_ego": torch.zeros(1, 6, 33, 4, 4)}
    answer = convert_output("omninwm", {"depth": images, "semantics": images, "rgb": images, **cameras}, [5])
    assert (answer["depth"][0, 0, 0, :2] / 256).tolist() == [100, 12.5]
    assert answer["rgb"][0, 0, :2, 0].tolist() == [255, 32]
    assert answer["intrinsics"][:, 0, 0].tolist() == [1, 0, 2]


def test_vista_float_frames_and_boxes_of_requested_frames_are_accepted():
    rgb = np.zeros((25, 3, 4, 8))
    rgb[6, 0] = 1.0
    boxes = [np.zeros((0, 4)), np.array([[1, 2, 3, 4]])]
    output = {"rgb": rgb, "boxes": boxes, "intrinsics": np.eye(3), "camera_to_ego": np.eye(4)}
    answer = convert_output("vista", output, [0, 6])
    assert answer["rgb"][:, 0, 0].tolist() == [[0, 0, 0], [255, 0, 0]]
    assert answer["boxes"].tolist() == [[1, 1, 2, 3, 4]]


def test_answer_that_score_would_reject_stops_the_script_after_one_call(exchange_factory):
    directory = exchange_factory("i2-world", 2)
    request_ids = []

    def predict_other_label_set(request):
        request_ids.append(request["id"])
        return {"labels": ZERO_GRIDS + 16, "label_set": "occ3d"}

    with pytest.raises(SystemExit, match="free space in openocc"):
        answer_all(directory, predict_other_label_set)
    assert request_ids == ["0000-logged"]


def test_script_imports_only_numpy_and_repeats_only_invalid_answers(exchange_factory):
    directory = exchange_factory("poses", 2)
    script_path = directory / "answer.py"
    stub = 'raise SystemExit(f"complete predict() in {__file__}, or try --stand-in 1")'
    implementation = (
        'return {"tracks": np.array(request["vehicles"]["past"], float)[:, [-1] * len(request["frames"]), :2]}'
    )
    future_import = "from __future__ import annotations\n"
    record_modules = "import sys\ninitial_modules = set(sys.modules)\n"
    print_new_packages = "\n    print(*{name.split('.')[0] for name in set(sys.modules) - initial_modules})"
    script = script_path.read_text("utf-8").replace(stub, implementation)
    script_path.write_text(script.replace(future_import, future_import + record_modules) + print_new_packages, "utf-8")

    def run_script(*flags):
        python = os.environ.get("LEAKSIM_TEST_PYTHON", sys.executable)
        return subprocess.run([python, script_path, *flags], capture_output=True, text=True, check=True)

    package_names = set(run_script("--part", "1", "2").stdout.split()) - sys.stdlib_module_names
    assert {name for name in package_names if not name.startswith(("_", "cython", "sre_"))} == {"numpy"}
    truncated_path = directory / "answers" / "0000-counterfactual.npz"
    truncated_path.write_bytes(truncated_path.read_bytes()[:300])
    assert "answered 5 requests" in run_script().stderr
    for changes in ({"version": 0}, {"key": "0000-logged:0"}, {"tracks": lambda tracks: tracks[:, 1:]}):
        edit_answer(directory, **changes)
        assert "answered 1 requests" in run_script().stderr
    assert "answered 0 requests" in run_script().stderr


def test_only_required_cameras_and_frames_are_stored(exchange_factory):
    directory = exchange_factory("omninwm", 2)
    answer_all(directory, create_stand_in(directory, 0.0), part_count=8, repair=False)
    frame_count = len(open_exchange(directory).read_case(0).output_indices)
    with np.load(next(directory.glob("answers/*"))) as answer:
        assert (answer["depth"].dtype, answer["labels"].dtype) == (np.uint16, np.uint8)
        assert answer["depth"].shape == answer["labels"].shape == (frame_count, 3, 112, 200)
    assert frame_count <= 13


def test_stand_in_answers_neither_mix_with_nor_replace_model_answers(answered_exchange_factory):
    directory = answered_exchange_factory("poses")
    edit_answer(directory, stand_in="")
    with pytest.raises(InputError, match="mixes answers"):
        score_answers(directory)
    with pytest.raises(SystemExit, match="contains a model's answers"):
        answer_all(directory, StandIn(directory, 1.0))
