"""Argument validation and nuScenes sample tokens in `export`."""

import json

import numpy as np
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.scenes import Scenario
from leaksim.sensors import open_exchange
from leaksim.studies import export


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "i2world"}, "did you mean 'i2-world'"),
        ({"model": "dome", "rate": 4}, "has a fixed rate"),
        ({"rate": float("nan")}, "rate must be 1 to 30 Hz"),
        ({"horizon": 8}, "horizon must be 1 to 3 s"),
        ({"episodes": 0}, "must be 1 to 2,000"),
        ({"probe_windows": -1}, "must be 0 or more"),
        ({"selection": "papers"}, "did you mean 'paper'"),
        ({"samples": ["a"]}, "requires sample tokens"),
    ],
)
def test_invalid_arguments_write_no_files(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        export(tmp_path / "out", **arguments)
    assert not list(tmp_path.iterdir())


def test_request_sample_token_matches_scene_and_time(data_directory, tmp_path):
    root = data_directory / "nuscenes-mini"
    assert main(["export", "--data", str(root), "--split", "all", "--for", "dome", "--out", str(tmp_path)]) == 0
    samples, scenes = (
        {row["token"]: row for row in json.loads((root / "v1.0-mini" / f"{table_name}.json").read_bytes())}
        for table_name in ("sample", "scene")
    )
    requests = [json.loads(path.read_bytes()) for path in tmp_path.glob("requests/*")]
    assert requests
    for request in requests:
        sample = samples[request["sample_token"]]
        scene = scenes[sample["scene_token"]]
        assert scene["name"] == request["scene"]
        elapsed_s = (sample["timestamp"] - samples[scene["first_sample_token"]]["timestamp"]) / 1e6
        assert elapsed_s == pytest.approx(request["time"], abs=0.06)


def test_only_vehicles_are_exported(tmp_path):
    text = """
        drivers.a.desired_speed = 9
        scripts.a.target_speed = 8
        ego = { driver = "a", speed = 8 }
        vehicles = [
            { name = "lead", script = "a", speed = 8, station = 20 },
            { name = "car", station = 50, offset = 4 },
            { name = "cone", type = "static_object", station = 55, offset = 4 },
            { name = "walker", type = "pedestrian", station = 60, offset = 4 },
        ]
    """
    export(tmp_path / "vehicle", scenario=Scenario(text), episodes=1)
    assert json.loads((tmp_path / "vehicle" / "truth" / "0000.json").read_bytes())["tracks"] == ["lead", "car"]
    with pytest.raises(InputError):
        export(
            tmp_path / "cyclist", scenario=Scenario(text.replace('"lead",', '"lead", type = "cyclist",')), episodes=1
        )


def test_paper_rule_limits_lead_distance_acceleration_and_window_spacing(tmp_path):
    exchange = export(tmp_path, "omninwm", episodes=6, selection="paper")
    cases = [exchange.read_case(case_index) for case_index in range(len(exchange))]
    scene_names = [case.scene for case in cases]
    assert len(cases) > len(set(scene_names)) == 6 and scene_names != sorted(scene_names)
    for case in cases:
        assert case.added_acceleration <= 4 and case.frame_times_s[-1] <= 2.5
        assert case.initial_poses[case.lead_index, 0] + case.rear_axle_m <= 25
        times_s = [other.time_s for other in cases if other.scene == case.scene]
        assert len(times_s) <= 3 and (np.diff(times_s) >= 3).all()


def test_single_probe_window_is_not_at_the_same_phase_of_every_scene(exchange_factory):
    exchange = open_exchange(exchange_factory("poses", probe_windows=1))
    times_s = [exchange.read_case(index).time_s for index in range(len(exchange) // 2, len(exchange))]
    assert np.ptp(times_s) > 15  # a scene lasts 45 s
