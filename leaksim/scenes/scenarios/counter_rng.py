"""A counter-based random generator for kernels. Its loops vectorize, whereas NumPy's generators are sequential."""

import math

import numpy as np

from leaksim.geometry.vector_math import compute_cos_sin, compute_log
from leaksim.jit import kernel
from leaksim.units import FloatArray

_NORMAL_STREAM_OFFSET = 1 << 40
"""The counter of the first normal sample. Uniform samples start at 0."""


@kernel
def hash_counter(key: np.uint64, counter: int) -> np.uint64:
    """Return the value at index `counter` of the SplitMix64 sequence whose seed is `key`."""
    bits = key + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def fill_uniform(key: np.uint64, samples: FloatArray) -> None:
    """Fill `samples` [L] from U[0, 1), as a function of `key`."""
    for index in range(len(samples)):
        samples[index] = np.int64(hash_counter(key, index) >> np.uint64(11)) * 2.0**-53


@kernel
def fill_standard_normal(key: np.uint64, samples: FloatArray) -> None:
    """Fill `samples` [2, L] from N(0, 1) by the Box-Muller transform, as a function of `key`."""
    cos_samples, sin_samples = samples[0], samples[1]
    for index in range(len(cos_samples)):
        bits = hash_counter(key, _NORMAL_STREAM_OFFSET + index)
        radius = math.sqrt(-2.0 * compute_log((np.int32(bits >> np.uint64(32)) + (2.0**31 + 0.5)) * 2.0**-32))
        cos, sin = compute_cos_sin(np.int32(bits) * (math.pi * 2.0**-31))
        cos_samples[index], sin_samples[index] = radius * cos, radius * sin
