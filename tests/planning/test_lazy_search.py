"""The lazy search selects the plans of the exhaustive one, with fewer queries."""

from unittest.mock import Mock

import numpy as np
import pytest

from leaksim.models import ConstantVelocity, Dose, GComputation, PastOnly, Placebo
from leaksim.planning import SamplingPlanner, load_planner
from leaksim.planning.sampling import enable_lazy_search
from leaksim.rollout import RolloutConfig, run_closed_loop
from leaksim.scenes import Scenario, open_source
from tests.helpers import PlantedLeakModel
from tests.models.helpers import PAPER_REFERENCES, PAPER_SCENARIO
from tests.models.multimodal import ProbabilityLeakModel, RateLeakModel


class ExhaustivePlanner(SamplingPlanner):
    """A subclass, which is never replaced by the lazy form."""


class CountingModel(PlantedLeakModel):
    pair_count = 0

    def predict(self, history, plans):
        self.pair_count += plans.shape[0] * plans.shape[1]
        return super().predict(history, plans)


def assert_same_plans(source, model, planner_name="sampling", episode_count=4):
    scenes, config = source.build(source.names("val", episode_count)), RolloutConfig.create(source.config)
    planner = load_planner(planner_name)
    lazy, exhaustive = (
        run_closed_loop(scenes, config, model, p) for p in (planner, ExhaustivePlanner(planner.sampler))
    )
    np.testing.assert_array_equal(lazy.executed_steps, exhaustive.executed_steps)
    np.testing.assert_array_equal(lazy.has_no_safe_plan, exhaustive.has_no_safe_plan)
    return lazy


@pytest.mark.parametrize(
    ("scenario", "planner_name"),
    [("paper", "sampling"), ("merge", "lattice"), ("crosswalk", "random"), ("bend", "sampling")],
)
def test_same_plans_in_the_simulator(scenario, planner_name):
    trace = assert_same_plans(open_source(scenario), PlantedLeakModel(1.5), planner_name)
    assert len(np.unique(trace.acceleration.round(1))) > 3


def test_same_plans_on_logs(data_directory):
    trace = assert_same_plans(
        open_source(None, data_directory / "nuscenes_tracks.csv.gz"), PlantedLeakModel(2.0), "sampling", 40
    )
    assert trace.has_no_safe_plan.any()


def test_same_plans_with_reference_networks(monkeypatch):
    monkeypatch.setattr("leaksim.planning.sampling._MIN_LAZY_TRAJECTORY_COUNT", 0)
    model = Dose(PAPER_REFERENCES.get("causal"), PAPER_REFERENCES.get("whole-plan"), 2.0)
    assert_same_plans(open_source("paper"), model, episode_count=8)


@pytest.mark.parametrize(
    "model",
    [
        Dose(PastOnly(ProbabilityLeakModel(1.0, True)), ProbabilityLeakModel(1.0, True), 0.7),
        Placebo(PastOnly(RateLeakModel(1.0)), RateLeakModel(1.0), 1.0, [-2.0, 2.0]),
        GComputation(PlantedLeakModel(1.0)),
    ],
    ids=["dose", "placebo", "g-computation"],
)
def test_same_plans_with_wrappers(model):
    source = Scenario(PAPER_SCENARIO.text.replace("seconds = 45", "seconds = 20"))
    assert len(np.unique(assert_same_plans(source, model, episode_count=2).acceleration.round(1))) > 2


def test_pairs_that_are_queried():
    source, model = open_source("paper"), CountingModel(0.5)
    scenes, config = source.build(source.names("val", 4)), RolloutConfig.create(source.config)
    decision_count = run_closed_loop(scenes, config, model).is_active.sum()
    assert model.pair_count < 0.5 * 11 * decision_count
    model.pair_count = 0
    decision_count = run_closed_loop(scenes, config, PastOnly(model)).is_active.sum()
    assert model.pair_count == 7 * decision_count


@pytest.mark.parametrize("model", [ConstantVelocity(), PlantedLeakModel(1)])
def test_sampler_is_called_once_per_decision(model):
    config, sampler = RolloutConfig.create(PAPER_SCENARIO.config), Mock(wraps=load_planner().sampler)
    simulator = config.create_simulator(PAPER_SCENARIO.build(["val-00000"]))
    task = config.create_task(simulator, np.arange(1))
    enable_lazy_search(SamplingPlanner(sampler)).plan(model, simulator.history(), task)
    assert sampler.call_count == 1
