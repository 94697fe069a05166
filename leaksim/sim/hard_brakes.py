"""The definition of a hard brake, which sweeps and environments share."""

from leaksim.units import BoolArray, FloatArray

HARD_BRAKE_ACCELERATION_MPS2 = -3.0
"""The acceleration in m/s² at or below which a decision is a hard brake."""
MIN_HARD_BRAKE_SPEED_MPS = 0.5
"""The speed below which braking does not count as hard."""


def is_hard_brake(acceleration: FloatArray, speed: FloatArray) -> BoolArray:
    """Return whether each `acceleration` in m/s², commanded at `speed` in m/s, is a hard brake."""
    # Accelerations are recovered from distances, so the comparison needs a tolerance.
    return (acceleration <= HARD_BRAKE_ACCELERATION_MPS2 + 1e-6) & (speed >= MIN_HARD_BRAKE_SPEED_MPS)
