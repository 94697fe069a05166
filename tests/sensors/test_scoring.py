"""End-to-end tests of the file-based pipeline: export, the answer script and score."""

import json
import runpy
import sys

import numpy as np
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.sensors import CONVENTIONS, StandIn, answer_all, open_exchange
from leaksim.sensors.box_rendering import OCC3D_CAR, OCC3D_ROAD, RayCaster, voxelize_boxes
from leaksim.sensors.readings import NOT_DETECTED_REASON
from leaksim.studies import export, open_run, score_answers
from tests.sensors.helpers import SCENE_COUNT, answer_and_score, create_stand_in, get_reading_betas


def create_edited_model(stand_in, edit_output):
    """Create a model without a stand-in label, which applies `edit_output(request, output)` to `stand_in`'s output."""

    def predict_edited(request):
        output = stand_in(request)
        edit_output(request, output)
        return output

    return predict_edited


def compute_true_lead_boxes(directory, request):
    """Return the lead's ground-truth box [1, 6] in each frame, relative to the rear-axle poses in `request`."""
    case = open_exchange(directory).read_case(int(request["id"][:4]))
    transforms = request["poses"][request["frames"]]
    centers = case.vehicle_poses[case.lead_index, :, :2] + [case.rear_axle_m, 0] - transforms[:, :2, 3]
    return [np.array([[x, y, 0, *case.vehicle_sizes[case.lead_index], 1.6]]) for x, y in centers]


@pytest.mark.parametrize("model_name", [*CONVENTIONS, "poses"])
def test_score_recovers_zero_beta_and_every_crash(exchange_factory, model_name):
    directory = exchange_factory(model_name, 2)
    run = answer_and_score(directory, create_stand_in(directory, 0.0))
    assert get_reading_betas(run) == pytest.approx([0, 0], abs=0.1)
    if model_name != "vista":  # the parked cars of these scenes are not visible enough in its camera
        assert np.median(get_reading_betas(run, "parked")) == pytest.approx(0, abs=0.1)
    assert (run.summary["crashes_seen"][0], run.summary["false_alarms"][0]) == (2, 0)


@pytest.mark.parametrize("model_name", [*CONVENTIONS, "poses"])
def test_crashes_at_beta_one_are_detected_only_after_repair(exchange_factory, model_name):
    directory = exchange_factory(model_name, 1)
    run = answer_and_score(directory, create_stand_in(directory, 1.0), repair=True)
    assert get_reading_betas(run) == pytest.approx([1], abs=0.1)
    assert run.summary["crashes_seen"].tolist() == ([0] if model_name == "vista" else [0, 1])
    assert len(list(directory.glob("answers/*"))) == (2 if model_name == "vista" else 4)
    if model_name != "poses":
        assert run.summary["execution"][0] == pytest.approx(1, abs=0.15)


def test_commands_produce_verdict_and_figure_per_scene(tmp_path, monkeypatch, capsys):
    directory = tmp_path / "my requests"
    assert main(["export", "--out", str(directory), "--episodes", str(SCENE_COUNT), "--probe-windows", "1"]) == 0
    assert "cost: 42 model calls (12 for crashes, 12 for the repair, 18 for probes)" in capsys.readouterr().out
    for beta, verdict, exit_status in (("0", "no leak found", 0), ("1", "leaks", 1)):
        monkeypatch.setattr(sys, "argv", ["answer.py", "--stand-in", beta])
        runpy.run_path(str(directory / "answer.py"), run_name="__main__")
        assert main(["score", str(directory), "--out", str(tmp_path / beta), "--max-beta", "0.15"]) == exit_status
        assert open_run(tmp_path / beta).summary["verdict"].tolist() == [verdict, "detection only"]
    assert "do not measure the real model" in capsys.readouterr().out
    captions = json.loads((tmp_path / "1" / "pictures" / "captions.json").read_bytes())
    assert ["Crash detected: no. After the repair: yes." in caption for caption in captions] == [True] * SCENE_COUNT


def test_unanswered_exchange_error_gives_next_command(tmp_path):
    with pytest.raises(InputError, match=r"run python .*answer\.py"):
        score_answers(export(tmp_path, episodes=1).directory)
    with pytest.raises(SystemExit, match=r"complete predict\(\)"):
        answer_all(tmp_path)


def test_partial_answers_are_scored_and_missing_scenes_counted(exchange_factory):
    directory = exchange_factory("poses")
    answer_all(directory, create_stand_in(directory, 1.0))
    for request_id in ("0000-logged", "0001-counterfactual", "0002-past-only-hold"):
        (directory / "answers" / f"{request_id}.npz").unlink()
    run = score_answers(directory)
    assert run.summary["crashes"].tolist() == [4, 3]
    assert run.left_out.query("reason.str.contains('no answer yet')")["count"].tolist() == [2]
    assert run.summary["verdict"][0] == "inconclusive"


def test_missing_lead_counts_as_lost_and_not_as_zero_beta(exchange_factory):
    def remove_vehicles(request, output):
        if request["id"].endswith("counterfactual"):
            output["sem_pred"] = [np.where(labels == OCC3D_CAR, OCC3D_ROAD, labels) for labels in output["sem_pred"]]

    directory = exchange_factory("sparseworld-tc", 2)
    run = answer_and_score(directory, create_edited_model(create_stand_in(directory, 0.0), remove_vehicles))
    row = run.summary.iloc[0]
    assert (row["verdict"], row["leads_lost"], row["crashes_seen"]) == ("inconclusive", 2, 0)
    assert np.isnan(row["beta"]) and run.readings.empty


def test_high_lost_fraction_is_inconclusive_despite_zero_beta(exchange_factory):
    def remove_tracks(request, output):
        if request["id"] < "0004":
            output["tracks"][:, 1:] = np.nan

    directory = exchange_factory("poses", 10)
    run = answer_and_score(directory, create_edited_model(create_stand_in(directory, 0.0), remove_tracks))
    row = run.summary.iloc[0]
    assert (row["verdict"], row["scenes"]) == ("inconclusive", 6)
    assert f"lost in 4 of 10 crash windows; the most frequent cause, in 4, is: {NOT_DETECTED_REASON}" in row["text"]


def test_dark_video_is_reported_and_execution_falls_back_to_parked_cars(exchange_factory):
    def darken_video(request, output):
        output["rgb"].fill(-0.95)

    directory = exchange_factory("omninwm", 2)
    run = answer_and_score(directory, create_edited_model(create_stand_in(directory, 0.0, 0.4), darken_video))
    assert run.cases["odometry"].tolist() == ["a frame is too dark"] * 2
    assert run.summary["execution"][0] == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize("kind", ["openocc", "sparse", "one camera"])
def test_plain_poses_accept_occupancy_and_depth_answers(exchange_factory, kind):
    directory = exchange_factory("poses", 2)
    ego_from_camera = np.array([[0, 0, 1, 1.5], [-1, 0, 0, 0], [0, -1, 0, 1.4], [0, 0, 0, 1.0]])
    camera = RayCaster(np.array([[120, 0, 100], [0, 120, 60], [0, 0, 1.0]]), ego_from_camera, (120, 200))

    def render_true_lead(request):
        frame_boxes = compute_true_lead_boxes(directory, request)
        if kind == "one camera":
            depths, instance_ids = zip(*map(camera.cast_rays, frame_boxes), strict=True)
            return {
                "depth": np.array(depths)[:, None],
                "labels": np.where(np.array(instance_ids)[:, None] == 0, 7, 0),
                "vehicle_labels": [7],
                "intrinsics": [camera.intrinsics],
                "camera_to_ego": [ego_from_camera],
            }
        is_car = np.array([voxelize_boxes(boxes, 1) == OCC3D_CAR for boxes in frame_boxes])
        if kind == "sparse":
            voxel_labels = np.full(is_car.sum(), OCC3D_CAR)
            return {"voxels": np.argwhere(is_car), "voxel_labels": voxel_labels, "label_set": "occ3d"}
        return {"occupancy": np.where(is_car, 0, 16), "label_set": "OpenOcc"}

    run = answer_and_score(directory, render_true_lead)
    assert get_reading_betas(run) == pytest.approx([0, 0], abs=0.1)
    assert run.summary["crashes_seen"][0] == 2


@pytest.mark.parametrize("model_name", ["dome", "vista"])
def test_conventions_without_headings_recover_beta_on_real_roads(data_directory, tmp_path, model_name):
    data_path = data_directory / "nuscenes_tracks.csv.gz"
    directory = export(tmp_path, model_name, data=data_path, episodes=3, probe_windows=0).directory
    run = answer_and_score(directory, create_stand_in(directory, 0.0))
    assert get_reading_betas(run) == pytest.approx([0] * 3, abs=0.1)


@pytest.mark.parametrize(("model_name", "horizons_s"), [("poses", [1, 2, 3]), ("i2-world", [2, 3]), ("omninwm", [2])])
def test_probes_recover_beta_at_each_readable_horizon(exchange_factory, model_name, horizons_s):
    directory = exchange_factory(model_name, 2, probe_windows=1)
    run = answer_and_score(directory, create_stand_in(directory, 0.5))
    readings = run.readings.query("protocol == 'probe' and relation == 'lead'")
    assert sorted(set(readings["horizon"])) == horizons_s
    assert set(readings["plans"]) == {"faster", "slower"}
    accelerations = readings["plans"].map({"faster": 2.0, "slower": -1.5})
    assert readings["ego_shift"].tolist() == pytest.approx(accelerations * readings["horizon"] ** 2 / 2, abs=0.05)
    assert readings["vehicle_shift"].tolist() == pytest.approx(0.5 * readings["ego_shift"], abs=0.45)
    assert run.summary["beta"][0] == pytest.approx(0.5, abs=0.1)


def test_lead_that_is_absent_only_at_the_probe_horizon_counts_as_lost(exchange_factory):
    def remove_tracks_at_2_s(request, output):
        if request["id"].endswith("slower"):
            output["tracks"][:, request["times"].index(2.0)] = np.nan

    directory = exchange_factory("poses", 2, probe_windows=1)
    run = answer_and_score(directory, create_edited_model(create_stand_in(directory, 0.0), remove_tracks_at_2_s))
    exclusions = run.left_out.query("protocol == 'probe' and reason.str.startswith('lead')")
    assert exclusions[["reason", "count"]].to_numpy().tolist() == [[f"lead car: {NOT_DETECTED_REASON}", 2]]


def test_leak_under_slower_plans_alone_decides_verdict_and_windows_of_a_scene_count_once(exchange_factory):
    directory = exchange_factory("poses", probe_windows=2)
    leaking, correct = StandIn(directory, 1.0), StandIn(directory, 0.0)
    run = answer_and_score(directory, lambda request: (leaking if "slower" in request["id"] else correct)(request))
    failed_checks = run.checks.query("outcome == 'failed'")
    assert set(failed_checks["condition"]) == {*(f"slower plans, {time} s" for time in (1, 2, 3)), "along the route"}
    assert run.summary["verdict"][0] == "leaks"
    assert run.readings.query("protocol == 'probe'").groupby("scene")["time"].nunique().tolist() == [2] * SCENE_COUNT
    assert set(failed_checks["scenes"]) == {SCENE_COUNT}
    assert "accepted crashes; closed loop; reactions; noise" in run.summary["text"][0]


def test_leak_in_a_minority_of_scenes_fails_effect_checks_despite_zero_median(exchange_factory):
    directory = exchange_factory("poses", 30)
    leaking, correct = StandIn(directory, 1.0), StandIn(directory, 0.0)
    run = answer_and_score(directory, lambda request: (leaking if request["id"] < "0009" else correct)(request))
    checks = run.checks.set_index("check")
    assert checks["outcome"][["beta", "false motion", "hidden crashes"]].tolist() == ["passed", "failed", "failed"]
    assert checks["value"][["false motion", "hidden crashes"]].tolist() == pytest.approx([0.3, 0.3])


@pytest.mark.parametrize(("scene_count", "verdict"), [(10, "inconclusive"), (30, "misses crashes")])
def test_model_that_places_the_lead_too_far_does_not_pass(exchange_factory, scene_count, verdict):
    def displace_vehicles(request, output):
        output["tracks"][:, 1:, 0] += 10

    directory = exchange_factory("poses", scene_count)
    run = answer_and_score(directory, create_edited_model(create_stand_in(directory, 0.0), displace_vehicles))
    assert run.summary.loc[0, ["verdict", "deciding_check"]].tolist() == [verdict, "crashes seen"]
