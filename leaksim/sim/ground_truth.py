"""`GroundTruthRollout`, the privileged future."""

from dataclasses import dataclass

from leaksim.plans import Plans
from leaksim.units import BoolArray, FloatArray


@dataclass(frozen=True)
class GroundTruthRollout:
    """The agents' ground-truth trajectories under each plan, in the slots and frame of the simultaneous `History`."""

    plans: Plans
    """The ego plans [B, P, T] that were simulated."""
    poses: FloatArray
    """[B, P, N, T, 3]. After its track ends, an agent is extrapolated at constant velocity and is invalid."""
    valid: BoolArray
    """[B, N, T] validity mask of `poses`."""
    is_interpolated: BoolArray
    """[B, N] whether any past or future state of the agent or of the ego was interpolated across a gap in the log."""
    is_ego_interpolated: BoolArray
    """[B] whether any past or future state of the ego was interpolated."""
    is_parked: BoolArray
    """[B, N] whether the agent is stationary for the whole scene."""

    @property
    def positions(self) -> FloatArray:
        """[B, P, N, T, 2] x and y in m: the output format of a world model."""
        return self.poses[..., :2]
