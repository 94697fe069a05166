"""The geometric definition of a lead or follower, which logs and the leak test share."""

import numpy as np

from leaksim.units import BoolArray, FloatArray

MIN_DISTANCE_M, MAX_DISTANCE_M = 4.0, 35.0
"""Range of the longitudinal distance between the box centres of the ego and a lead or follower."""
MAX_LATERAL_DISTANCE_M = 1.5
MAX_ALIGNED_HEADING_RAD = np.radians(30)


def is_aligned_in_lane(x: FloatArray, y: FloatArray, heading: FloatArray) -> BoolArray:
    """Return whether agents are leads (if `x` > 0) or followers (if `x` < 0).

    Args:
        x: longitudinal positions [...] in m, in the ego frame.
        y: lateral positions [...] in m, in the ego frame.
        heading: headings [...] in rad, relative to the ego's.
    """
    is_in_range = (np.abs(x) >= MIN_DISTANCE_M) & (np.abs(x) <= MAX_DISTANCE_M)
    return is_in_range & (np.abs(y) <= MAX_LATERAL_DISTANCE_M) & (np.abs(heading) <= MAX_ALIGNED_HEADING_RAD)
