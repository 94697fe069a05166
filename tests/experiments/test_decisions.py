import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.experiments.decisions import CANDIDATE_ACCELERATIONS_MPS2, PROGRESS_LEVELS_MPS2, DecisionBenchmark
from leaksim.experiments.windows import get_gap_columns
from leaksim.models import ConstantVelocity
from leaksim.studies import decide
from tests.experiments.comparison_helpers import SERIAL_EXECUTION, create_car_following_tracks, get_pooled_summary
from tests.helpers import PlantedLeakModel


def compute_naive_crash_rates(true_gaps, risk_scores):
    """Compute the crash rate at each progress level with a loop over thresholds, windows and candidates."""
    curve_points = {(0.0, 0.0)}
    for threshold in np.unique(risk_scores):
        choices = []
        for window_gaps, window_risks in zip(true_gaps, risk_scores, strict=True):
            accepted = [
                (acceleration, gap <= -1)
                for acceleration, gap, risk in zip(CANDIDATE_ACCELERATIONS_MPS2, window_gaps, window_risks, strict=True)
                if risk <= threshold and not -1 < gap < 2
            ]
            choices.append(max(accepted, default=(0, False)))
        curve_points.add(tuple(np.mean(choices, axis=0)))
    return np.interp(PROGRESS_LEVELS_MPS2, *zip(*sorted(curve_points), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_gain_matches_naive_implementation(seed):
    rng = np.random.default_rng(seed)
    true_gaps = rng.uniform(6, 25, (30, 1)) - 4.5 * CANDIDATE_ACCELERATIONS_MPS2
    gaps_by_model = {"oracle": true_gaps, "noisy": true_gaps + rng.normal(0, 3, true_gaps.shape)}
    windows = pd.concat(
        pd.DataFrame(gaps, columns=get_gap_columns(CANDIDATE_ACCELERATIONS_MPS2)).assign(
            model=model, repair="none", model_seed=0, scene=np.arange(30) % 7
        )
        for model, gaps in gaps_by_model.items()
    )
    benchmark = DecisionBenchmark(windows)
    scene_blind_scores = np.broadcast_to(CANDIDATE_ACCELERATIONS_MPS2, true_gaps.shape)
    scene_blind_rates = compute_naive_crash_rates(true_gaps, scene_blind_scores)
    for model, gaps in gaps_by_model.items():
        gain = benchmark.estimate_gain(benchmark.compute_model_curves(windows[windows["model"] == model]))
        assert gain[0] == pytest.approx(np.mean(scene_blind_rates - compute_naive_crash_rates(true_gaps, -gaps)))


def test_unit_beta_model_has_low_crash_recall_and_lower_gain_than_constant_velocity():
    summary = get_pooled_summary(decide(PlantedLeakModel(1), episodes=40, **SERIAL_EXECUTION))
    assert summary.loc["PlantedLeakModel", "gain_over_physics_high"] < 0 < summary.loc["constant-velocity", "gain_low"]
    assert summary.loc["PlantedLeakModel", "crashes_flagged"] < 0.15
    assert summary.loc["oracle", "crashes_flagged"] == 1
    assert summary["gain_within_reach"].idxmax() == "oracle"
    assert summary.loc["ignores the scene", "gain"] == 0


def test_constant_velocity_outperforms_scene_blind_planner_on_nuscenes(data_directory):
    run = decide(PlantedLeakModel(1), data=data_directory / "nuscenes_tracks.csv.gz", **SERIAL_EXECUTION)
    summary = get_pooled_summary(run)
    assert summary.loc["constant-velocity", "gain_low"] > 0
    assert summary.loc["PlantedLeakModel", "crashes_flagged"] < summary.loc["constant-velocity", "crashes_flagged_low"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"every": 0.7}, "multiple of 0.5"), ({"data": create_car_following_tracks(60, 70)}, "behind a lead")],
)
def test_decide_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        decide(ConstantVelocity(), **arguments, **SERIAL_EXECUTION)
