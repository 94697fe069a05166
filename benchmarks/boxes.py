"""Benchmark of the public `gap` function against `shapely.distance` on prebuilt polygons."""

import numpy as np
import shapely
from measure import BenchmarkResult, measure_interleaved, measure_min_time, print_results

from leaksim.geometry import Boxes, compute_corners, gap

PAIR_COUNT = 100_000


def run_benchmarks() -> list[BenchmarkResult]:
    rng = np.random.default_rng(0)
    bounds = ((-30, 30), (-30, 30), (-np.pi, np.pi), (3, 12), (1.5, 2.6))  # x, y, heading, length, width
    boxes, other_boxes = (Boxes(*(rng.uniform(low, high, PAIR_COUNT) for low, high in bounds)) for _ in range(2))
    polygons = shapely.polygons(compute_corners(boxes)), shapely.polygons(compute_corners(other_boxes))
    np.testing.assert_allclose(gap(boxes, other_boxes), shapely.distance(*polygons), rtol=0, atol=1e-9)
    call_times_s = measure_interleaved(
        lambda: measure_min_time(lambda: gap(boxes, other_boxes), repeat_count=1, call_count=100),
        lambda: measure_min_time(lambda: shapely.distance(*polygons), repeat_count=1),
        round_count=20,
    )
    leaksim_s, shapely_s = (time_s / PAIR_COUNT for time_s in call_times_s)
    detail = f"{1e9 * leaksim_s:.1f} ns a pair against {1e9 * shapely_s:,.0f} ns"
    workload = f"`gap`, {PAIR_COUNT:,} pairs"
    return [BenchmarkResult(workload, "shapely", shapely_s / leaksim_s, required=100, goal=200, detail=detail)]


if __name__ == "__main__":
    print_results(run_benchmarks())
