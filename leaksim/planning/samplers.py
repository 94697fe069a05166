"""Samplers of candidate plans. A sampler is a callable `(history, task) -> Plans`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leaksim.errors import InputError
from leaksim.planning.protocol import Task
from leaksim.plans import ACCELERATIONS, Plans, constant_acceleration
from leaksim.sim import History

MAX_CANDIDATES = 2000


def _validate_candidate_count(candidate_count: int) -> None:
    if not 1 <= candidate_count <= MAX_CANDIDATES:
        raise InputError(f"the number of candidates must be 1 to {MAX_CANDIDATES:,}, not {candidate_count:,}")


@dataclass(frozen=True)
class LatticeSampler:
    """Samples one plan for each pair of an acceleration and a target offset.

    Attributes:
        accelerations: in m/s².
        offsets: in m left of the route. None selects the route itself and the two limits of `Task.offsets`.
    """

    accelerations: Sequence[float] = ACCELERATIONS
    offsets: Sequence[float] | None = (0.0,)

    def __post_init__(self) -> None:
        offsets = (0.0,) * 3 if self.offsets is None else self.offsets  # a task supplies up to three
        _validate_candidate_count(len(self.accelerations) * len(offsets))
        if not all(math.isfinite(value) for value in (*self.accelerations, *offsets)):
            raise InputError(
                f"a lattice must be finite, but has accelerations={self.accelerations} and offsets={self.offsets}"
            )

    def __call__(self, history: History, task: Task) -> Plans:
        offsets = sorted({0.0, *task.offsets}) if self.offsets is None else self.offsets
        pairs = [(acceleration, offset) for offset in offsets for acceleration in self.accelerations]
        lattice = np.array(pairs, dtype=float)
        return constant_acceleration(history, lattice[:, 0], lattice[:, 1], task.horizon)


@dataclass(frozen=True)
class RandomSampler:
    """Samples accelerations and offsets uniformly. The first candidate is maximum braking at the current offset.

    Attributes:
        count: the number of candidates.
        seed: combined with `history.seed`, which depends on the scene and time.
    """

    count: int = 64
    seed: int = 0

    def __post_init__(self) -> None:
        _validate_candidate_count(self.count)

    def __call__(self, history: History, task: Task) -> Plans:
        lower_bounds = (ACCELERATIONS[0], task.offsets[0])
        upper_bounds = (ACCELERATIONS[-1], task.offsets[1])
        rngs = (np.random.default_rng([self.seed, scene_seed]) for scene_seed in history.seed)
        samples = np.array([rng.uniform(lower_bounds, upper_bounds, (self.count, 2)) for rng in rngs])
        samples[:, 0, 0] = ACCELERATIONS[0]
        samples[:, 0, 1] = history.offset
        return constant_acceleration(history, samples[..., 0], samples[..., 1], task.horizon)
