"""Connected components against SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from leaksim.sensors.point_clouds import find_connected_components


@given(arrays(bool, array_shapes(min_dims=2, max_dims=3, max_side=9)), st.integers(1, 6))
def test_connected_components_match_scipy(mask, min_size):
    labels, component_count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    expected = [sorted(map(tuple, np.argwhere(labels == index + 1))) for index in range(component_count)]
    cells, component_ids = find_connected_components(mask, min_size)
    actual = [sorted(map(tuple, cells[component_ids == component_id])) for component_id in np.unique(component_ids)]
    assert sorted(actual) == sorted(component for component in expected if len(component) >= min_size)
