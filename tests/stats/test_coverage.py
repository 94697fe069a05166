"""A small part of benchmarks/coverage.py."""

import runpy
from pathlib import Path

import pytest
from scipy import stats

BENCHMARK_PATH = Path(__file__).parents[2] / "benchmarks" / "coverage.py"
TRIAL_COUNT = 60


@pytest.mark.parametrize(("scene_count", "seed_count"), [(10, 1), (150, 3)])
def test_no_coverage_is_significantly_below_the_minimum(scene_count, seed_count):
    benchmark = runpy.run_path(str(BENCHMARK_PATH))
    coverage = benchmark["measure_coverage"](scene_count, seed_count, TRIAL_COUNT)
    threshold = stats.binom.ppf(0.01, TRIAL_COUNT, benchmark["MIN_COVERAGE"]) / TRIAL_COUNT
    assert {kind: value for kind, value in coverage.items() if not value >= threshold} == {}
