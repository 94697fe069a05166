"""The comparison of an answer's first frame with the log, in the answer script and in `score`."""

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.sensors import answer_all
from leaksim.sensors.first_frame import FIRST_FRAME_MISMATCH_REASON, compare_first_frame
from leaksim.sensors.labels import LABEL_SETS
from leaksim.studies import score_answers
from tests.sensors.helpers import create_stand_in

LEAD, PARKED_LEFT = [12.0, 0.0, 0.0], [20.0, 6.0, 0.0]


def compare_grid(logged_poses, transform_grids):
    """Compare a grid that has the boxes of `LEAD` and `PARKED_LEFT`, after `transform_grids`, with `logged_poses`."""
    grids = np.full((1, 200, 200, 16), 17, np.uint8)
    grids[0, 125:135, 98:102, 3:7] = grids[0, 145:155, 113:117, 3:7] = 4
    truth = {
        "vehicles": [[pose] for pose in logged_poses],
        "sizes": [[4.0, 1.6]] * len(logged_poses),
        "ego": [[[0.0, 0.0, 0.0]]],
        "rear_axle": 0.0,
        "frames": [0],
        "lead": 0,
    }
    return compare_first_frame({"occupancy": transform_grids(grids), "label_set": LABEL_SETS["occ3d"]}, truth)


@pytest.mark.parametrize(
    ("transform_grids", "message"),
    [
        (lambda grids: grids[:, :, ::-1], "mirrored left to right"),
        (lambda grids: grids[:, ::-1], "mirrored front to back"),
        (lambda grids: grids.swapaxes(1, 2), "transposed"),
        (lambda grids: np.rot90(grids, axes=(1, 2)), "rotated left"),
        (lambda grids: np.roll(grids, 40, axis=1), "has 0 of the 2 logged vehicles"),
    ],
)
def test_wrong_grid_is_diagnosed(transform_grids, message):
    assert message in compare_grid([LEAD, PARKED_LEFT], transform_grids).error_message


def test_only_an_asymmetric_scene_confirms_the_axes():
    assert compare_grid([LEAD, PARKED_LEFT], np.copy) == ("", False, True)
    assert compare_grid([LEAD], np.copy) == ("", False, False)


@pytest.mark.parametrize("model_name", ["i2-world", "omninwm", "vista"])
def test_mirrored_output_is_rejected_by_script_and_score_and_then_redone(exchange_factory, model_name):
    directory = exchange_factory(model_name, 2)
    stand_in = create_stand_in(directory, 0.0)

    def predict_mirrored(request):
        output = stand_in(request)
        if model_name == "i2-world":
            return output | {"labels": output["labels"][:, :, ::-1]}
        if model_name == "omninwm":
            return output | {name: output[name][..., ::-1] for name in ("depth", "semantics")}
        width = output["rgb"].shape[2]
        return output | {
            "boxes": [boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0] for boxes in output["boxes"]]
        }

    with pytest.raises(SystemExit, match="logged: the first frame is mirrored left to right"):
        answer_all(directory, predict_mirrored, repair=False)
    answer_all(directory, predict_mirrored, repair=False, check_first_frame=False)
    with pytest.raises(InputError, match=r"logged\.npz: the first frame is mirrored left to right"):
        score_answers(directory)
    answer_all(directory, stand_in.__call__, repair=False)  # the method has no stand-in label
    assert score_answers(directory).summary["crashes_seen"][0] == 2


def test_answers_for_other_samples_make_the_verdict_inconclusive(exchange_factory):
    directory = exchange_factory("poses", 10)
    stand_in = create_stand_in(directory, 0.0)

    def predict_displaced(request):
        return {"tracks": stand_in(request)["tracks"] + [7.0 * (request["id"] > "0007"), 0.0]}

    answer_all(directory, predict_displaced, repair=False)
    row = score_answers(directory).summary.iloc[0]
    assert row["verdict"] == "inconclusive"
    assert f"the most frequent cause, in 3, is: {FIRST_FRAME_MISMATCH_REASON}" in row["text"]


def test_resumed_script_keeps_confirmed_axes_and_no_answer_of_a_rejected_window(exchange_factory, capsys):
    directory = exchange_factory("poses", 2)
    stand_in = create_stand_in(directory, 0.0)

    def displace_second_window(request):
        return {"tracks": stand_in(request)["tracks"] + [7.0 * (request["id"] > "0001"), 0.0]}

    def interrupt_after_logged_plan(request):
        if not request["id"].endswith("logged"):
            raise KeyboardInterrupt
        return stand_in(request)

    for _ in range(2):
        answer_all(directory, displace_second_window, repair=False)
        assert f"warning: 0001-logged: {FIRST_FRAME_MISMATCH_REASON}" in capsys.readouterr().err
    with pytest.raises(KeyboardInterrupt):
        answer_all(directory, interrupt_after_logged_plan, repair=False)
    assert [path.stem for path in directory.glob("answers/0001-*")] == ["0001-logged"]
