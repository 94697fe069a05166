import numpy as np
import pandas as pd
import pytest

from leaksim.stats.arm_estimates import ASSUMED_EVENT_COUNTS
from leaksim.stats.sweep_summary import interpolate_at_equal_speed, summarize_episodes
from tests.stats.helpers import create_episodes


def summarize_pooled(*tables):
    summary = summarize_episodes(pd.concat(tables), {"k=0": "k=0", "k=1": "k=0"})
    return summary[summary["model_seed"].isna()].set_index("arm")


def test_ratio_is_of_rates_when_crashes_shorten_episodes():
    arms = summarize_pooled(create_episodes("k=0", hard_brakes=2), create_episodes("k=1", hard_brakes=1, seconds=5))
    assert arms["hard_brakes"].tolist() == [2, 1]
    assert arms["hard_brakes_per_minute"].tolist() == pytest.approx([3, 12])
    assert arms["hard_brakes_ratio"].tolist() == pytest.approx([1, 4])
    assert arms.loc["k=1", "hard_brakes_ratio_low"] > 1


@pytest.mark.parametrize("scene_count", [10, 150])
def test_all_zero_counts_have_an_upper_bound_in_their_own_unit(scene_count):
    row = summarize_pooled(create_episodes("k=0", scene_count=scene_count)).iloc[0]
    max_fraction = 1 - 0.05 ** (1 / scene_count)
    assert row["crash_at_fault_high"] == pytest.approx(max_fraction, rel=0.08)
    for name, assumed_event_count in ASSUMED_EVENT_COUNTS.items():
        assert row[f"{name}_low"] == 0
        assert row[f"{name}_high"] == pytest.approx(assumed_event_count * max_fraction, rel=0.08)
        assert row[f"{name}_per_minute_high"] == pytest.approx(row[f"{name}_high"] * 60 / 40)


def test_pooled_intervals_contain_every_seed():
    seed_values = [4, 8, 12]
    arms = summarize_pooled(
        *(create_episodes("k=0", seed, 150, hard_brakes=2) for seed in range(3)),
        *(create_episodes("k=1", seed, 150, hard_brakes=value, beta=value) for seed, value in enumerate(seed_values)),
    )
    for name, scale in {"hard_brakes": 1, "beta": 1, "hard_brakes_ratio": 0.5}.items():
        value, low, high = arms.loc["k=1", [name, f"{name}_low", f"{name}_high"]] / scale
        assert value == pytest.approx(8) and low < min(seed_values) and high > max(seed_values)
    assert arms.loc["k=1", "hard_brakes_ratio_low"] > 0


def test_no_event_against_one_event_is_not_a_significant_ratio():
    arms = summarize_pooled(create_episodes("k=0", near_miss_steps=5 * (np.arange(30) == 0)), create_episodes("k=1"))
    assert arms.loc["k=1", "near_miss_steps_ratio"] == 0
    assert arms.loc["k=1", "near_miss_steps_ratio_high"] > 1


def test_arms_are_interpolated_at_common_mean_speed():
    rows = [("a", 0.5, 9.0, 8.0), ("a", 1.0, 7.0, 4.0), ("b", 0.5, 8.5, 30.0), ("b", 1.0, 6.5, 10.0)]
    summary = pd.DataFrame(rows, columns=["arm", "headway", "mean_speed", "hard_brakes"])
    other_columns = ["near_miss_steps", "crash_at_fault", "hard_brakes_per_minute", "near_miss_steps_per_minute"]
    interpolated = interpolate_at_equal_speed(
        summary.assign(model_seed=None, **dict.fromkeys(other_columns, 0)), {"a": "a", "b": "b"}
    )
    np.testing.assert_allclose(
        interpolated[["mean_speed", "headway", "hard_brakes"]], [[7.75, 0.8125, 5.5], [7.75, 0.6875, 22.5]]
    )
