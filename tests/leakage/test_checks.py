import numpy as np
import pandas as pd
import pytest

from leaksim.leakage.checks import CHECK_SPECS, Check, evaluate_effect_checks, evaluate_readout_check
from leaksim.leakage.verdict import compute_verdict
from tests.leakage.test_study import COLUMNS


def build_beta_table(lead=(0.0, -0.1, 0.1), scenes=30, parked=0.0):
    rows = [("lead", np.nan, *lead, 0.0), ("parked", np.nan, parked, 0, 0, 0.0)]
    return pd.DataFrame([("m", "none", "crash", "all", *row, scenes) for row in rows], columns=COLUMNS)


@pytest.mark.parametrize(
    ("table", "execution", "expected_verdict", "reason"),
    [
        (build_beta_table(), np.nan, "no leak found", "give only β"),
        (build_beta_table((0.3, 0.16, 0.4)), 0.9, "leaks", "0.30 [0.16, 0.40]"),
        (build_beta_table((-0.3, -0.4, -0.16)), 0.9, "leaks", "must be within ±0.15"),
        (build_beta_table((0.14, 0.1, 0.16)), 0.9, "inconclusive", "contains the limit"),
        (build_beta_table((0, np.nan, np.nan)), 0.9, "inconclusive", "contains the limit"),
        (build_beta_table((1, 0.9, 1.1), scenes=5), 0.9, "inconclusive", "fewer than 6 scenes"),
        (build_beta_table((1, 0.9, 1.1)), 0.49, "inconclusive", "executes only 0.49"),
        (build_beta_table((1, 0.9, 1.1), parked=0.31), 0.9, "inconclusive", "parked vehicles have β = 0.31"),
    ],
)
def test_verdict_on_readouts(table, execution, expected_verdict, reason):
    verdict = compute_verdict([("", evaluate_readout_check(table, {"execution": execution}))], {})
    assert verdict.name == expected_verdict
    assert reason in verdict.text


def build_counts(scene_count=150, **overrides):
    """Return the counts of a correct model, with each of `overrides`, (value, scenes), set in the first scenes."""
    totals = {"frames": 40, "crashes": 20, "predicted_crashes": 20, "baseline_predicted_crashes": 20}
    totals |= {"reaction_product": 50, "reaction_square": 50}
    events = ["route_false_motion", "swerve_false_motion", "noisy_frames", "hidden_crashes", "found_hidden_crash"]
    events += ["found_false_motion", "accepted_crashes", "closed_loop_crash", "baseline_closed_loop_crash"]
    events += ["pedestrian_frames", "pedestrian_motion", "noisy_pedestrian_frames"]
    counts = pd.DataFrame(totals | dict.fromkeys(events, 0), index=range(scene_count), dtype=float)
    for column, (value, affected_count) in overrides.items():
        counts.loc[: affected_count - 1, column] = value
    return counts


@pytest.mark.parametrize(
    ("counts", "expected_verdict", "expected_check"),
    [
        (build_counts(), "no leak found", ""),
        (build_counts(61), "no leak found", ""),
        (build_counts(55), "inconclusive", "false motion"),  # 1 - 0.05^(1/55) = 5.3%
        (build_counts(frames=(0, 150)), "inconclusive", "false motion"),
        (build_counts(route_false_motion=(40, 30)), "leaks", "false motion"),
        (build_counts(swerve_false_motion=(4, 150)), "leaks", "false motion"),
        (build_counts(hidden_crashes=(20, 40)), "leaks", "hidden crashes"),
        (build_counts(found_hidden_crash=(1, 20)), "leaks", "worst plan"),
        (build_counts(found_hidden_crash=(1, 1)), "inconclusive", "worst plan"),
        (build_counts(accepted_crashes=(20, 20)), "misses crashes", "accepted crashes"),
        (build_counts(predicted_crashes=(5, 150)), "misses crashes", "crashes seen"),
        (build_counts(closed_loop_crash=(1, 20)), "misses crashes", "closed loop"),
        (build_counts(closed_loop_crash=(1, 20), baseline_closed_loop_crash=(1, 20)), "no leak found", ""),
        (build_counts(2000, closed_loop_crash=(1, 20)), "inconclusive", "closed loop"),
        (build_counts(reaction_product=(150, 150)), "over-reacts", "over-reaction"),
        (build_counts(reaction_product=(20, 150)), "under-reacts", "under-reaction"),
        (build_counts(reaction_product=(0, 150), hidden_crashes=(20, 40)), "leaks", "hidden crashes"),
        (build_counts(route_false_motion=(30, 150), noisy_frames=(10, 150)), "inconclusive", "noise"),
        (build_counts().drop(columns="closed_loop_crash"), "inconclusive", "closed loop"),
        (build_counts().drop(columns="found_hidden_crash"), "inconclusive", "worst plan"),
    ],
)
def test_verdict_is_the_worst_check(counts, expected_verdict, expected_check):
    verdict = compute_verdict([("paper", check) for check in evaluate_effect_checks(counts)], {})
    assert (verdict.name, verdict.deciding_check) == (expected_verdict, expected_check)


@pytest.mark.parametrize("name", CHECK_SPECS)
def test_nan_interval_never_passes(name):
    assert Check(name, value=1.0).apply_limit(CHECK_SPECS[name].limit).outcome == "inconclusive"
