"""Confidence intervals over clusters of overlapping clips."""

import numpy as np
import pandas as pd
import pytest

from leaksim.leakage.beta import compute_beta_table
from leaksim.leakage.checks import evaluate_beta_checks, evaluate_effect_checks
from leaksim.report.pages import build_run_page
from leaksim.scenes import Scenario
from leaksim.stats.clusters import assign_clusters
from leaksim.stats.resampling import compute_ci, estimate_means, estimate_median
from leaksim.stats.sweep_summary import summarize_episodes
from leaksim.studies import decide, judged, leak, sweep
from tests.leakage.test_checks import build_counts
from tests.stats.helpers import create_episodes


def create_clip_names(cluster_count, clip_count):
    return [f"MA_000@{20 * cluster}s#{track}" for cluster, track in np.ndindex(cluster_count, clip_count)]


def test_only_clips_of_one_block_share_a_cluster():
    names = ["a@0s#1", "a@20s#1", "a@0s#2~2", "b@0s#1", "x/a@0s#1", "x/a@0s#7", "run#1", "run#2", "s~1", "s~2"]
    assert assign_clusters(names).tolist() == [0, 1, 0, 2, 3, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("estimate", [estimate_means, estimate_median])
def test_cluster_interval_covers_where_naive_interval_does_not(estimate):
    rng, names, is_covered = np.random.default_rng(0), create_clip_names(12, 10), []
    for _ in range(200):
        values = rng.normal(size=12).repeat(10) + 0.3 * rng.normal(size=120)
        clustered, naive = compute_ci(estimate(values, scene_names=names)), compute_ci(estimate(values))
        assert clustered[0] == naive[0]
        is_covered.append([low <= 0 <= high for _, low, high in (clustered, naive)])
    cluster_coverage, naive_coverage = np.mean(is_covered, axis=0)
    assert naive_coverage < 0.7 < 0.91 < cluster_coverage


@pytest.mark.parametrize("estimate", [estimate_means, estimate_median])
def test_ordinary_names_change_no_resample(estimate):
    values = np.random.default_rng(0).normal(size=30)
    assert np.array_equal(estimate(values, scene_names=[f"scene-{index}" for index in range(30)]), estimate(values))


def test_sweep_summary_of_one_cluster_has_no_interval():
    episodes = create_episodes("k=0", scene=create_clip_names(1, 30), hard_brakes=np.arange(30), beta=0.5)
    summary = summarize_episodes(episodes, {})
    assert summary[["hard_brakes", "beta"]].iloc[0].tolist() == [14.5, 0.5]
    assert summary.filter(regex="_(low|high)$").isna().all(axis=None)


@pytest.mark.parametrize("cluster_count", [1, 5])
def test_no_check_passes_with_too_few_clusters(cluster_count):
    names = create_clip_names(cluster_count, 150 // cluster_count)
    labels = {"model": "m", "repair": "none", "protocol": "probe", "plans": "faster", "relation": "lead", "horizon": 1}
    beta_table = compute_beta_table(pd.DataFrame(labels | {"scene": names, "beta": 0.0, "true_beta": 0.0}))
    checks = evaluate_beta_checks(beta_table) + evaluate_effect_checks(build_counts().set_axis(names))
    assert {check.outcome for check in checks} == {"not tested", "inconclusive"}
    assert checks[0].note.startswith("fewer than 6 clusters")


@pytest.mark.parametrize("cluster_count", [1, 4])
@pytest.mark.parametrize(
    ("study", "options", "low_column"),
    [
        (leak, {"search_budget": 0, "closed_loop": False}, "low"),
        (decide, {}, "gain_low"),
        (judged, {}, "judged_safe_low"),
        (sweep, {"k": [0], "model_seeds": [0]}, "progress_low"),
    ],
)
def test_study_of_clips_has_intervals_only_with_several_clusters(
    monkeypatch, study, options, low_column, cluster_count
):
    names = create_clip_names(cluster_count, 8 // cluster_count)
    monkeypatch.setattr(Scenario, "names", lambda self, split, episodes=None: names[:episodes])
    run = study(model="whole-plan", episodes=8, **options)
    table = run.leak if study is leak else run.summary
    assert table[low_column].isna().all() == (cluster_count == 1)
    assert any("8 clips overlap" in getattr(block, "text", "") for block in build_run_page(run))
