import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.models import ConstantVelocity
from leaksim.models.oracle import Oracle
from leaksim.scenes import open_scenario
from leaksim.scenes.scenarios.source import list_builtin_scenarios
from leaksim.sim import Simulator
from leaksim.sim.agent_roles import AgentRole, classify_agent_roles, get_stationary_mask
from leaksim.studies import leak


class NarrowBandLeak:
    """The oracle, except that agents ahead advance 40 m under plans that gain 10 to 11 m on constant speed."""

    privileged = True

    def predict(self, history, plans):
        positions = Oracle().predict(history, plans)
        gain_m = plans[:, :, -1, 0] - 3.0 * history.speed[:, None]
        is_ahead = history.agents[:, None, :, -1, 0] > 0
        positions[..., 0] += (((gain_m > 10) & (gain_m < 11))[..., None] & is_ahead)[..., None] * np.linspace(0, 40, 6)
        return positions


class DivergentSampler:
    """The oracle plus 3 m of noise that is seeded, and independent between plans."""

    privileged = True

    def predict(self, history, plans):
        positions = Oracle().predict(history, plans)
        for row, plan in np.ndindex(plans.shape[:2]):
            rng = np.random.default_rng([history.seed[row], round(1e6 * np.abs(plans[row, plan]).sum())])
            positions[row, plan] += rng.normal(size=(positions.shape[2], 1, 2)) * np.linspace(0.1, 3, 6)[:, None]
        return positions


class QueryCounter:
    query_count = 0

    def predict(self, history, plans):
        self.query_count += plans.shape[0] * plans.shape[1]
        return ConstantVelocity().predict(history, plans)


def test_search_finds_and_confirms_a_narrow_leak():
    run = leak(NarrowBandLeak(), episodes=20, closed_loop=False)
    assert run.summary["verdict"].tolist() == ["leaks"]
    assert run.summary["beta"].abs().max() < 0.01
    found = run.counterexamples.query("objective == 'false motion'")
    assert len(found) >= 18
    switch_s = found["switch_time"]
    gain_m = found["first_acceleration"] * switch_s * (3 - switch_s / 2)
    gain_m += found["second_acceleration"] * (3 - switch_s) ** 2 / 2
    assert gain_m.between(9.99, 11.01).mean() > 0.9  # the formula does not hold for a plan that stops


def test_divergent_sampler_is_not_classified_as_leaking():
    run = leak(DivergentSampler(), episodes=8, closed_loop=False)
    assert run.summary["verdict"].tolist() == ["inconclusive"]
    assert run.checks.query("outcome == 'failed'")["check"].tolist() == ["noise"]
    assert "has look-ahead" not in run.summary["text"][0]


def test_results_do_not_depend_on_chunks():
    unchunked, split = (leak("whole-plan", episodes=7, chunk=chunk) for chunk in (7, 3))
    pd.testing.assert_frame_equal(unchunked.checks, split.checks, atol=1e-4)
    assert set(unchunked.counterexamples["scene"]) == set(split.counterexamples["scene"])


def test_dry_run_counts_open_loop_queries_and_bounds_closed_loop_queries():
    estimated_counts, actual_counts = [], []
    for closed_loop in (False, True):
        model = QueryCounter()
        estimated_counts.append(leak(model, episodes=10, closed_loop=closed_loop, dry_run=True).info["cost"]["queries"])
        model.query_count = 0
        leak(model, episodes=10, closed_loop=closed_loop)
        actual_counts.append(model.query_count)
    assert actual_counts[0] == pytest.approx(estimated_counts[0], rel=0.03)
    assert 0 < actual_counts[1] - actual_counts[0] <= estimated_counts[1] - estimated_counts[0]


@pytest.mark.parametrize("budget", [-1, 33, 10**6])
def test_invalid_search_budget_is_rejected(budget):
    with pytest.raises(InputError, match="--search-budget must be 0, or from 34"):
        leak("oracle", search_budget=budget)


def test_verdict_lists_untested_traffic():
    text = leak("oracle", episodes=8).summary["text"][0]
    assert text.endswith("Not tested in these scenes: pedestrians; merging, crossing, oncoming traffic.")


def test_all_scenarios_are_checked_separately(tmp_path):
    arguments = ["leak", "--model", "constant-velocity", "--scenario", "all", "--episodes", "6", "--every", "2"]
    assert (
        main([*arguments, "--no-closed-loop", "--search-budget", "0", "--max-beta", "0.15", "--out", str(tmp_path)])
        == 1
    )
    checks, summary = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("checks", "summary"))
    assert checks["scenario"].unique().tolist() == list_builtin_scenarios()
    assert summary["verdict"].tolist() == ["under-reacts"]
    assert "crossing" not in summary["text"][0].partition("Not tested")[2]


def test_queued_vehicles_are_not_parked_controls():
    source = open_scenario("red-light")
    simulator = Simulator(source.build(source.names("val", 4)), source.config.takeover_time_s)
    tracks_by_class = {"parked": set(), "stationary": set()}
    for history, logged in simulator.iterate_logged_frames(5.0):
        roles = classify_agent_roles(history, logged)
        tracks_by_class["parked"] |= set(history.tracks[roles == AgentRole.PARKED])
        tracks_by_class["stationary"] |= set(
            history.tracks[get_stationary_mask(history, logged) & (roles == AgentRole.ADJACENT)]
        )
    assert not tracks_by_class["parked"]
    assert tracks_by_class["stationary"]


def test_generated_models_get_correct_verdicts(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark = importlib.import_module("verdicts")
    faulty, correct = (
        [model for model in generate_models(7, 30) if model.scenario in ("paper", "cut-in")]  # the fastest scenarios
        for generate_models in (benchmark.generate_faulty_models, benchmark.generate_sound_models)
    )
    models = faulty[:5] + correct[:1]
    results = pd.DataFrame(map(benchmark.evaluate_model, models))
    assert results["is_harmful"].any()
    assert benchmark.list_missed_requirements(results) == []
