"""Distance, overlap and time to collision of oriented boxes, against Shapely.

An array of boxes has the columns x, y, heading, length and width.
"""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from leaksim.errors import InputError
from leaksim.geometry import Boxes, compute_corners, detect_overlap, gap, time_to_collision, transform_to_frame

BOX_STRATEGY = st.tuples(st.floats(-50, 50), st.floats(-50, 50), st.floats(-10, 10), st.floats(0, 20), st.floats(0, 5))


def convert_to_polygons(boxes):
    polygons = []
    for x, y, heading, length, width in boxes:
        polygon = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
        polygons.append(affinity.translate(affinity.rotate(polygon, heading, (0, 0), use_radians=True), x, y))
    return np.array(polygons)


def sample_boxes(seed, count=2000, max_length=8):
    return np.random.default_rng(seed).uniform((-12, -12, -7, 0.5, 0.5), (12, 12, 7, max_length, 3), (count, 5))


def sample_nested_pairs():
    a = sample_boxes(2, 300)
    return a, a * (1, 1, 1, 0.1, 0.1) + (0, 0, 0.3, 0, 0)


def sample_parallel_pairs():
    a, b = sample_boxes(3, 500), sample_boxes(4, 500)
    b[:, 2] = a[:, 2] + np.pi / 2 * np.arange(500)
    return a, b


def sample_touching_pairs():
    a, b = sample_boxes(5, 500), sample_boxes(6, 500)
    center_distance = (a[:, 3] + b[:, 3]) / 2
    b[:, 0] = a[:, 0] + center_distance * np.cos(a[:, 2])
    b[:, 1] = a[:, 1] + center_distance * np.sin(a[:, 2])
    b[:, 2] = a[:, 2]
    return a, b


BOX_PAIR_FACTORIES = {
    "random": lambda: (sample_boxes(0), sample_boxes(1)),
    "nested": sample_nested_pairs,
    "parallel": sample_parallel_pairs,
    "touching": sample_touching_pairs,
    "very long": lambda: (sample_boxes(7, 500, 5000), sample_boxes(8, 500) * (30, 30, 1, 1, 1)),
    "crossing with no corner inside": lambda: (np.array([[0, 0, 0, 20, 1.0]]), np.array([[0, 0, 1.5, 20, 1.0]])),
}


@pytest.mark.parametrize("configuration", BOX_PAIR_FACTORIES)
def test_gap_matches_shapely(configuration):
    a, b = BOX_PAIR_FACTORIES[configuration]()
    expected = shapely.distance(convert_to_polygons(a), convert_to_polygons(b))
    np.testing.assert_allclose(gap(Boxes(*a.T), Boxes(*b.T)), expected, atol=1e-9, rtol=0)
    if configuration != "touching":
        np.testing.assert_array_equal(detect_overlap(Boxes(*a.T), Boxes(*b.T)), expected == 0)


def test_gap_matches_shapely_on_a_grid_of_degenerate_boxes():
    """Parallel sides, zero offsets and zero sizes tie in the choice of the nearest corner."""
    rng = np.random.default_rng(0)
    headings = [0.0, -0.0, np.pi / 2, np.pi, -np.pi / 2, np.pi / 4]
    a, b = (
        np.column_stack(
            [rng.integers(-4, 5, (20_000, 2)), rng.choice(headings, 20_000), rng.integers(0, 7, (20_000, 2))]
        )
        for _ in range(2)
    )
    hulls = (shapely.convex_hull(shapely.multipoints(compute_corners(Boxes(*boxes.T)))) for boxes in (a, b))
    np.testing.assert_allclose(gap(Boxes(*a.T), Boxes(*b.T)), shapely.distance(*hulls), atol=1e-9, rtol=0)


def test_corners_match_shapely():
    boxes = sample_boxes(0, 50)
    actual = shapely.polygons(compute_corners(Boxes(*boxes.T)))
    assert shapely.hausdorff_distance(actual, convert_to_polygons(boxes)).max() < 1e-9


def test_map_scale_coordinates_add_only_input_rounding_error():
    translation = (4e6, -4e6, 0, 0, 0)
    a, b = sample_boxes(0), sample_boxes(1)
    expected = gap(Boxes(*a.T), Boxes(*b.T))
    actual = gap(Boxes(*(a + translation).T), Boxes(*(b + translation).T))
    assert np.abs(actual - expected).max() <= 2 * np.spacing(4e6)

    a, b = sample_touching_pairs()
    b[:, 3] += 2e-8  # a penetration depth of 10 nm
    assert detect_overlap(Boxes(*(a + translation).T), Boxes(*(b + translation).T)).all()

    time_s = time_to_collision(Boxes(4e6, 4e6, 0, 4, 2, vx=0.1), Boxes(4e6 + 5, 4e6, 0, 4, 2))
    assert time_s == pytest.approx(10, abs=1e-8)


def test_time_to_collision_matches_swept_polygon():
    a, b = sample_boxes(0, 400), sample_boxes(1, 400)
    velocity = np.random.default_rng(2).normal(0, 8, (400, 2))
    times_s = time_to_collision(Boxes(*a.T), Boxes(*b.T, *velocity.T))

    def compute_swept_distance(durations_s):
        final_boxes = b + np.c_[velocity * durations_s[:, None], np.zeros((400, 3))]
        swept_area = shapely.convex_hull(shapely.union(convert_to_polygons(b), convert_to_polygons(final_boxes)))
        return shapely.distance(convert_to_polygons(a), swept_area)

    is_future_collision = np.isfinite(times_s) & (times_s > 0)
    assert min(is_future_collision.sum(), (times_s == 0).sum(), np.isinf(times_s).sum()) > 10
    durations_s = np.where(np.isfinite(times_s), times_s, 1e3)
    assert (compute_swept_distance(durations_s)[np.isfinite(times_s)] < 1e-9).all()
    assert (compute_swept_distance(durations_s * (1 - 1e-6))[times_s > 0] > 0).all()


def test_box_fields_broadcast():
    gaps = gap(Boxes(0, 0, 0, 4, 2), Boxes(np.array([[10.0], [20.0]]), [0, 0, 0], 0, 4, 2))
    np.testing.assert_allclose(gaps, [[6, 6, 6], [16, 16, 16]])
    assert gap(Boxes(0, 0, 0, 4, 2), Boxes([], 0, 0, 4, 2)).shape == (0,)


@pytest.mark.parametrize("field_index", range(7))
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_non_finite_field_raises_input_error(field_index, invalid_value):
    values = [50.0, 0, 0, 4, 2, 0, 0]
    values[field_index] = invalid_value
    for function in (gap, detect_overlap, time_to_collision):
        with pytest.raises(InputError):
            function(Boxes(0, 0, 0, 4, 2), Boxes(*values))


def test_input_arrays_remain_writeable():
    x = np.zeros(3)
    gap(Boxes(x, 0, 0, 4, 2), Boxes(9, 0, 0, 4, 2))
    assert x.flags.writeable


@given(BOX_STRATEGY, BOX_STRATEGY, BOX_STRATEGY)
def test_gap_is_symmetric_and_frame_invariant(a, b, origin):
    transformed = [Boxes(*transform_to_frame(np.array(box[:3]), np.array(origin[:3])), *box[3:]) for box in (b, a)]
    assert gap(*transformed) == pytest.approx(gap(Boxes(*a), Boxes(*b)), abs=1e-9)
