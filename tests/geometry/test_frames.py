"""Coordinate transforms and heading inference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leaksim.geometry import infer_headings, transform_from_frame, transform_to_frame

COORDINATE_STRATEGY = st.floats(-50, 50)


@given(
    st.tuples(COORDINATE_STRATEGY, COORDINATE_STRATEGY),
    st.tuples(COORDINATE_STRATEGY, COORDINATE_STRATEGY, st.floats(-10, 10)),
)
def test_transform_from_frame_inverts_transform_to_frame(point, origin):
    point, origin = np.array(point), np.array(origin)
    np.testing.assert_allclose(transform_from_frame(transform_to_frame(point, origin), origin), point, atol=1e-9)


def test_inferred_heading_follows_motion_and_ignores_short_steps():
    poses = infer_headings(np.array([0, 0, 0.3]), np.array([[0, 0.1], [0, 1.1], [0.1, 1.1]]))
    np.testing.assert_allclose(poses[:, 2], [0.3, np.pi / 2, np.pi / 2])
