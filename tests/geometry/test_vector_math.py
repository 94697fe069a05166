"""The vectorizable elementary functions, against libm."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaksim.geometry.vector_math import compute_cos_sin, compute_log


@given(st.floats(-1e6, 1e6) | st.floats(-7, 7))
def test_cos_and_sin_match_libm(angle):
    assert compute_cos_sin(angle) == pytest.approx((math.cos(angle), math.sin(angle)), rel=0, abs=3e-16)


@given(st.floats(1e-300, 1e300) | st.floats(1e-10, 2))
def test_log_matches_libm(value):
    assert compute_log(value) == pytest.approx(math.log(value), rel=0, abs=1e-12)
