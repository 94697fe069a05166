"""Time to collision and the gap ahead on logs, against a brute-force search and shapely."""

import numpy as np
import pytest
import shapely

from leaksim.geometry import Boxes, compute_corners
from leaksim.rollout import compute_episode_metrics
from tests.scenes.logs.drives import make_arc_track, make_times, run_log
from tests.scenes.logs.tracks import make_table, make_track

TIMES = make_times(12)


def make_polygons(x, y, heading, length=4.0, width=2.0):
    return shapely.polygons(compute_corners(Boxes(x, y, heading, length, width)))


@pytest.mark.parametrize("seed", range(8))
def test_time_to_collision_on_arcs_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    radius, speed, other_speed, gap = rng.uniform((25, 6, 0, 25), (200, 15, 3, 40))
    ego, lead = make_arc_track("ego", radius, speed, TIMES), make_arc_track("lead", radius, other_speed, TIMES, gap)
    ticks = run_log(make_table(ego, lead)).tick_metrics[0].ravel()
    times = 1.6 + 0.1 * np.arange(ticks["is_valid"].sum())
    fine_times = np.arange(0, 12, 0.005)
    boxes = (make_arc_track("", radius, v, fine_times, s) for v, s in ((speed, 0), (other_speed, gap)))
    contact_s = fine_times[shapely.intersects(*(make_polygons(b.x, b.y, b.heading) for b in boxes)).argmax()]
    is_compared = (contact_s - times < 2.9) & (times < contact_s)
    assert is_compared.sum() >= 3
    measured = ticks["time_to_collision"][: len(times)]
    np.testing.assert_allclose(measured[is_compared], contact_s - times[is_compared], atol=0.02)


@pytest.mark.parametrize("interval_s", [0.1, 0.5])
@pytest.mark.parametrize(("radius", "speed"), [(25, 7), (-40, 8), (200, 20)])
def test_oncoming_vehicle_in_its_own_lane_is_no_near_miss(radius, speed, interval_s):
    times = make_times(12, interval_s)
    oncoming = make_arc_track("other", radius, -speed, times, 12 * speed, offset=3.5)
    trace = run_log(make_table(make_arc_track("ego", radius, speed, times), oncoming))
    assert np.isinf(trace.tick_metrics["time_to_collision"][trace.tick_metrics["is_valid"]]).all()


@pytest.mark.parametrize("heading", [0.0, np.pi / 2])
@pytest.mark.parametrize("seed", range(4))
def test_position_noise_of_parked_vehicles_is_no_near_miss(seed, heading):
    rng, y = np.random.default_rng(seed), 3.8 if heading else 2.8
    parked = [
        make_track(f"p{x}", x + rng.normal(0, 0.1, 121), y + rng.normal(0, 0.1, 121), heading=heading, times=TIMES)
        for x in range(20, 90, 8)
    ]
    trace = run_log(make_table(make_track("ego", speed=8, times=TIMES), *parked))
    assert compute_episode_metrics(trace)["near_miss_steps"] == 0


def test_min_gap_is_not_below_the_distance_between_boxes():
    tables, distances = [], []
    for index, (angle, x, length) in enumerate(np.random.default_rng(0).uniform((0.3, 8, 4), (2.8, 12, 12), (20, 3))):
        x, y = x + 5 * (TIMES - 5) * np.cos(angle), 5 * (TIMES - 5) * np.sin(angle)
        bus = make_track("bus", x, y, heading=angle, times=TIMES, length=length)
        tables.append(make_table(make_track("ego", times=TIMES), bus, scene=f"{index:02d}"))
        distances.append(shapely.distance(make_polygons(0, 0, 0), make_polygons(x, y, angle, length)).min())
    min_gaps = compute_episode_metrics(run_log(make_table(*tables)))["min_gap"]
    assert np.isfinite(min_gaps).sum() >= 10
    assert not (min_gaps < np.array(distances) - 1e-9).any()
