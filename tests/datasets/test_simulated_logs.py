import numpy as np
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.datasets import simulated_logs
from leaksim.datasets.simulated_logs import KEY_FRAME_INTERVAL_PROBABILITIES
from leaksim.log_options import LogOptions
from leaksim.scenes import open_source
from leaksim.sim import Simulator
from leaksim.studies import leak, logs
from tests.helpers import create_steady_road


@pytest.fixture(scope="module")
def jittered_ego_tracks():
    return logs(episodes=30, jitter=True).query("track == 'ego'")


def test_jittered_intervals_match_key_frame_distribution(jittered_ego_tracks):
    frequencies = jittered_ego_tracks.groupby("scene")["time"].diff().round(2).value_counts(normalize=True)
    expected = KEY_FRAME_INTERVAL_PROBABILITIES
    np.testing.assert_allclose(frequencies[list(expected)], list(expected.values()), atol=0.015)


def test_jittered_positions_match_simulator_at_frame_times(jittered_ego_tracks):
    simulator = Simulator(open_source().build(["train-00000"]), 0.0, 2, 1)
    stations = np.concatenate([simulator.step()["station"][0] for _ in range(80)])
    track = jittered_ego_tracks.query("scene == 'train-00000' and 1 < time < 40")
    expected = np.interp(track["time"], 0.6 + 0.1 * np.arange(400), stations)
    np.testing.assert_allclose(np.diff(track["x"]), np.diff(expected), atol=1e-3)


def test_jitter_couples_constant_speed_agents_only_on_nominal_clock():
    scenario = create_steady_road(['{ name = "lead", script = "same", station = 20, speed = 10 }'])
    tracks = logs(scenario, 8, "val", jitter=True)
    real_clock_run, nominal_clock_run = (
        leak("constant-velocity", open_source(data=tracks, options=LogOptions(clock=clock)), workers=1, progress=False)
        for clock in ("real", "nominal")
    )
    assert real_clock_run.summary["error"].item() < 1e-3
    lead_coupling = nominal_clock_run.coupling.query("relation == 'lead'")["coupling"]
    assert lead_coupling.tolist() == pytest.approx([1, 1, 1], abs=1e-3)


def test_streamed_file_equals_dataframe(tmp_path, monkeypatch, capsys):
    expected = logs(episodes=3)
    monkeypatch.setattr(simulated_logs, "_SCENES_PER_BATCH", 2)
    assert main(["logs", "--episodes", "3", "--out", str(tmp_path / "logs.csv.gz")]) == 0
    assert f"{len(expected):,} rows of 3 episodes" in capsys.readouterr().out
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "logs.csv.gz"), expected)
    assert "category" not in expected
