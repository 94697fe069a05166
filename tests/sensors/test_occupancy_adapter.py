"""`FromOccupancy` in the leak test, a sweep and the viewer."""

from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from leaksim.cli import main
from leaksim.errors import PluginError
from leaksim.leakage.config import LeakConfig
from leaksim.leakage.study import build_leak_study
from leaksim.models import ConstantVelocity
from leaksim.plans import constant_acceleration
from leaksim.runs.executor import execute_study
from leaksim.scenes import open_scenario
from leaksim.sensors import FromOccupancy
from leaksim.sensors.box_rendering import OCC3D_CAR, OCC3D_FREE, voxelize_boxes
from leaksim.sensors.stand_in_scene import decode_plan
from leaksim.sim import AgentType, Simulator
from leaksim.studies import open_run


def create_occupancy_function(beta, model_name="poses"):
    """Create a constant-velocity occupancy model in which the vehicles ahead move by `beta` of the ego's shift."""

    def predict_occupancy(scene, plan):
        positions, headings = decode_plan(model_name, plan, lambda _: 0.0)
        if model_name != "poses":  # the other conventions start at the current time
            positions, headings = positions[1:], headings[1:]
        steps_per_frame = 2 if model_name == "sparseworld-tc" else 1
        poses = scene.agents[:, -1]
        step_displacements = (poses - scene.agents[:, -2]) * scene.valid[:, -2, None]
        is_ahead = (poses[:, 0] > 0) & (abs(poses[:, 1]) < 1.5)
        is_vehicle, grids = scene.agent_types == AgentType.VEHICLE, []
        for frame_number, (position, heading) in enumerate(zip(positions, headings, strict=True), start=1):
            step_count = frame_number * steps_per_frame
            centers = (poses + step_count * step_displacements) @ [1, 1j, 0] + 1.3 / 4.084 * scene.ego_size[0]
            centers += beta * (position.real + step_count * scene.ego[-2, 0]) * is_ahead
            local_centers = (centers - position) * np.exp(-1j * heading)
            heights = np.full(len(poses), 1.6)
            boxes = np.column_stack(
                [local_centers.real, local_centers.imag, poses[:, 2] - heading, scene.size, heights]
            )
            grids.append(voxelize_boxes(boxes[is_vehicle], is_vehicle.sum()))
        if model_name == "sparseworld-tc":
            frame_voxels = [np.argwhere(grid == OCC3D_CAR) for grid in grids[:1] + grids]
            frame_labels = [np.full(len(voxels), OCC3D_CAR) for voxels in frame_voxels]
            return {"occ_loc": frame_voxels, "sem_pred": frame_labels, "label_set": "occ3d"}
        return {"occupancy" if model_name == "poses" else "labels": np.array(grids), "label_set": "occ3d"}

    return predict_occupancy


def create_sparseworld_plugin():
    return FromOccupancy(create_occupancy_function(1, "sparseworld-tc"), "sparseworld-tc")


def measure_lead_beta(model, episodes=2, data=None):
    """Run only the probes, since the other checks' plans can move a leaking model's lead off its grid."""
    config = LeakConfig(model, data=data, episodes=episodes, every=15, progress=False)
    table = execute_study(build_leak_study(config, is_beta_only=True), config).leak
    return table.query("relation == 'lead' and protocol == 'probe' and plans == 'all' and horizon == 3")["beta"].item()


@pytest.mark.parametrize(("model_name", "beta"), [("poses", 0), ("poses", 1), ("i2-world", 0.5), ("sparseworld-tc", 1)])
def test_leak_test_recovers_known_beta(model_name, beta):
    model = FromOccupancy(create_occupancy_function(beta, model_name), model_name)
    assert measure_lead_beta(model) == pytest.approx(beta, abs=0.1)
    assert model.lost[1] == 0 < model.tracked[1]


@pytest.mark.filterwarnings("ignore:model predict_occupancy lost")
def test_touching_vehicles_in_real_log_are_tracked_separately(data_directory):
    model = FromOccupancy(create_occupancy_function(1))
    beta = measure_lead_beta(model, episodes=16, data=data_directory / "nuscenes_tracks.csv.gz")
    assert beta == pytest.approx(1, abs=0.1)
    assert model.lost[0] < 0.02 * model.tracked[0]


def test_model_that_loses_vehicles_is_rejected():
    output = {"occupancy": np.full((6, 200, 200, 16), OCC3D_FREE, np.uint8), "label_set": "occ3d"}
    with pytest.warns(UserWarning, match="lost a vehicle ahead"), pytest.raises(PluginError, match="has lost"):
        measure_lead_beta(FromOccupancy(lambda scene, plan: output))


@pytest.mark.filterwarnings("ignore:model predict_without_hit_lead lost")
def test_model_that_erases_the_lead_only_under_a_colliding_plan_is_rejected():
    predict_occupancy = create_occupancy_function(0)

    def predict_without_hit_lead(scene, plan):
        output = predict_occupancy(scene, plan)
        if plan[-1, 0, 3] > 60:
            output["occupancy"][:, :, 97:103] = OCC3D_FREE
        return output

    history = Simulator(open_scenario("paper").build(["val-00000"]), 2.0).history()
    safe_plans, colliding_plans = (
        constant_acceleration(history, accelerations).poses(history) for accelerations in ([-1.0] * 130, [12.0] * 40)
    )
    model = FromOccupancy(predict_without_hit_lead)
    model.predict(history, safe_plans)
    with pytest.raises(PluginError, match="40 of 40 vehicles that the plan would hit"):
        model.predict(history, colliding_plans)


def test_shape_error_reports_scene_and_shape():
    output = {"occupancy": np.zeros((6, 16, 200, 200), np.uint8), "label_set": "occ3d"}
    with pytest.raises(PluginError, match=r"in scene .* occupancy has shape \(6, 16, 200, 200\)"):
        measure_lead_beta(FromOccupancy(lambda scene, plan: output))


@pytest.mark.filterwarnings("ignore:model predict_occupancy lost")
def test_adapter_runs_in_view_and_sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    paper_toml = files("leaksim.scenarios").joinpath("paper.toml").read_text("utf-8")
    scenario_path = tmp_path / "short.toml"
    scenario_path.write_text(paper_toml.replace("seconds = 45", "seconds = 8"), "utf-8")
    flags = ["--model", f"{__file__}:create_sparseworld_plugin", "--scenario", str(scenario_path)]
    assert main(["view", *flags, "--start", "2", "--record", str(tmp_path / "frame.png")]) == 0
    assert Image.open(tmp_path / "frame.png").size == (1280, 720)
    assert main(["sweep", *flags, "--k", "1", "--no-baselines", "--episodes", "1", "--out", str(tmp_path / "run")]) == 0
    episode = open_run(tmp_path / "run").episodes.query("arm == 'k=1'").iloc[0]
    assert episode["progress"] > 10


@pytest.mark.parametrize("is_vehicle_hidden", [False, True])
def test_pedestrians_continue_at_constant_velocity_and_are_not_lost(is_vehicle_hidden):
    simulator = Simulator(open_scenario("crosswalk").build(["x"]), 8.0)
    history, model = simulator.history(), FromOccupancy(create_occupancy_function(0))
    is_pedestrian = history.agent_types[0] == AgentType.PEDESTRIAN
    if is_vehicle_hidden:
        history = history.replace(valid=history.valid & is_pedestrian[:, None])
    plans = simulator.true_futures().plans.poses(history)
    expected_positions = ConstantVelocity().predict(history, plans)[:, :, is_pedestrian]
    assert model.predict(history, plans)[:, :, is_pedestrian] == pytest.approx(expected_positions)
    assert not model.lost.any()
