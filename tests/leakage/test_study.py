import numpy as np
import pytest

from leaksim.cli import main
from leaksim.leakage.beta import get_beta_row
from leaksim.leakage.gate import list_gate_failures
from leaksim.leakage.plan_families import build_crash_plans
from leaksim.sim import Simulator
from leaksim.sim.agent_roles import ROLE_NAMES, classify_agent_roles
from leaksim.studies import leak, logs
from tests.helpers import PlantedLeakModel, create_steady_road

COLUMNS = ["model", "repair", "protocol", "plans", "relation", "horizon", "beta", "low", "high", "true_beta", "scenes"]
BETAS = (0, 0.5, 1, 2)
OPEN_LOOP_OPTIONS = {"search_budget": 0, "closed_loop": False, "progress": False}


def assert_injected_betas(run, tolerance):
    for beta, (_, table) in zip(BETAS, run.leak.groupby("model", sort=False), strict=True):
        table = table[table["protocol"] != "sideways"]
        assert set(table["protocol"]) == {"probe", "crash"}
        assert (table.loc[table["relation"] == "lead", "beta"] - beta).abs().max() <= tolerance
        assert table.loc[table["relation"] == "parked", "beta"].abs().max() == 0


def test_injected_betas_are_recovered_in_simulation():
    run = leak([PlantedLeakModel(beta) for beta in BETAS], episodes=12)
    assert_injected_betas(run, 0.02)
    assert list(run.leak) == COLUMNS
    assert run.summary["verdict"].tolist() == ["under-reacts", "leaks", "leaks", "leaks"]
    assert run.summary["share_seen"].is_monotonic_decreasing


def test_injected_betas_are_recovered_on_real_tracks(data_directory):
    models = [PlantedLeakModel(beta) for beta in BETAS]
    run = leak(models, data=data_directory / "nuscenes_tracks.csv.gz", episodes=60, every=2, **OPEN_LOOP_OPTIONS)
    assert_injected_betas(run, 0.05)
    assert run.leak.loc[run.leak["relation"] == "follower", "true_beta"].isna().all()
    assert (run.summary["reaction"] == "not tested").all()


def test_oracle_betas_equal_ground_truth():
    run = leak(["oracle", "constant-velocity"], episodes=200, every=3, search_budget=34)
    oracle = run.leak[run.leak["model"] == "oracle"]
    assert get_beta_row(oracle, "probe", "follower", 2).beta == pytest.approx(0.16, abs=0.03)
    assert (oracle.loc[oracle["relation"] != "follower", ["beta", "low", "high"]] == 0).all().all()
    np.testing.assert_allclose(oracle["beta"], oracle["true_beta"], atol=1e-6)
    assert run.coupling.set_index(["relation", "horizon"]).loc[("lead", 2), "coupling"] == pytest.approx(0.48, abs=0.05)
    assert run.summary["verdict"].tolist() == ["no leak found", "under-reacts"]
    assert run.summary["share_seen"][0] == 1
    assert run.summary["error"][0] < 0.01  # a plan holds the logged driver's motion only at its half seconds
    assert list_gate_failures(run, 0.15) == ["constant-velocity: under-reacts (under-reaction)"]


@pytest.mark.parametrize(("scenario", "model"), [("paper", "whole-plan"), ("quick-driver", "next-step")])
def test_g_computation_reduces_the_leak_and_keeps_the_reaction(scenario, model):
    run = leak(model, scenario, repair=["past-only", "g-computation"], episodes=50, **OPEN_LOOP_OPTIONS)
    assert run.summary["verdict"].tolist()[:2] == ["leaks", "under-reacts"]
    assert run.summary["reaction"].tolist() == ["reacts", "under-reacts", "reacts"]
    assert run.checks.query("check == 'hidden crashes'")["outcome"].tolist() == ["failed", "passed", "passed"]
    repaired = run.leak[run.leak["repair"] == "g-computation"]
    assert abs(get_beta_row(repaired, "probe", "lead", 2).beta) <= 0.13


def test_lookahead_separates_whole_plan_from_autoregressive_models():
    summary = leak(["causal", "next-step", "whole-plan"], episodes=8).summary
    assert (summary["lookahead_max"] > 1e-3).tolist() == [False, False, True]
    assert summary["text"].str.contains("has look-ahead").tolist() == [False, False, True]
    assert abs(summary["beta"][0]) <= 0.13


@pytest.mark.parametrize(("scenario", "relation"), [("paper", "adjacent"), ("crossing", "crossing")])
def test_sideways_probe_detects_lateral_leak(scenario, relation):
    class LateralLeakModel(PlantedLeakModel):
        def predict(self, history, plans):
            positions = super().predict(history, plans)
            positions[..., 1] += 0.7 * plans[:, :, None, :, 1]
            return positions

    run = leak([PlantedLeakModel(0), LateralLeakModel(0)], scenario, episodes=3, every=4, **OPEN_LOOP_OPTIONS)
    rows = run.leak[(run.leak["protocol"] == "sideways") & (run.leak["relation"] == relation)]
    assert set(rows["plans"]) == {"all", "left", "right"}
    np.testing.assert_allclose(rows["beta"], np.where(rows["model"] == "LateralLeakModel", 0.7, 0), atol=1e-9)


def test_roles_and_crash_plan_match_analytic_values():
    vehicles = {"lead": "station = 14.5", "follower": "station = -20", "adjacent": "station = 5, offset = 3.5"}
    moving = [f'{{ name = "{name}", script = "same", speed = 10, {where} }}' for name, where in vehicles.items()]
    source = create_steady_road([*moving, '{ name = "parked", station = 40, offset = -3.6 }'])
    simulator = Simulator(source.build(["x"]), 1.5)
    history, futures = simulator.history(), simulator.true_futures()
    assert [ROLE_NAMES[index] for index in classify_agent_roles(history, futures)[0]] == history.tracks[0].tolist()
    crash_plans = build_crash_plans(
        history, futures
    )  # 11 m in 3 s takes 2.44 m/s2, and 10 m are not yet closed at 2.5 s
    assert (
        crash_plans.has_crash[0],
        crash_plans.acceleration[0],
        crash_plans.contact_step[0],
        crash_plans.lead_slots[0],
    ) == (True, 2.5, 5, 0)


def test_scenes_without_lead_are_inconclusive_and_counted():
    tracks = logs(episodes=2, split="val")
    run = leak(PlantedLeakModel(1), data=tracks[tracks["track"] == "ego"])
    assert run.summary["verdict"].tolist() == ["inconclusive"]
    assert run.left_out.query("what == 'scenes'")["count"].tolist() == [2]


def test_gate_fails_if_beta_is_not_tested():
    road = create_steady_road(['{ name = "parked", station = 40, offset = -3.6 }'], seconds=6)
    run = leak("oracle", road, episodes=62, search_budget=34)
    assert run.summary["verdict"].tolist() == ["no leak found"]
    assert list_gate_failures(run, 0.15) == ["oracle: β is not tested, because too few scenes have a lead"]


@pytest.mark.parametrize(("model", "status"), [("oracle", 0), ("whole-plan", 1), ("constant-velocity", 1)])
def test_max_beta_sets_the_exit_status(tmp_path, model, status):
    assert main(["leak", "--model", model, "--episodes", "80", "--max-beta", "0.15", "--out", str(tmp_path)]) == status
    assert (tmp_path / "counterexample_0.png").exists() == (model == "whole-plan")
    assert {"leak.csv", "slope.png", "beta.png", "example.png", "report.html"} <= {
        file.name for file in tmp_path.iterdir()
    }
