"""Elementary functions for kernels. Unlike libm's, a loop over them vectorizes, and they are equal on all platforms."""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic, types

from leaksim.jit import kernel

_COS_COEFFICIENTS = tuple((-1) ** order / math.factorial(2 * order) for order in range(8, -1, -1))
_SIN_COEFFICIENTS = tuple((-1) ** order / math.factorial(2 * order + 1) for order in range(7, -1, -1))
_ATANH_COEFFICIENTS = tuple(1 / (2 * order + 1) for order in range(6, -1, -1))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_MANTISSA_BIT_COUNT = 52


@intrinsic
def use_widest_vectors(_typing_context: Any) -> tuple[Any, Any]:
    """Let LLVM use AVX-512 in the calling kernel, if Python calls it. On Intel processors it stops at 256 bits."""

    def add_attribute(context: Any, builder: Any, *_: Any) -> Any:
        # llvmlite's `add` rejects string attributes.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.none(), add_attribute


@intrinsic
def _fuse_multiply_add(_typing_context: Any, _x: Any, _y: Any, _addend: Any) -> tuple[Any, Any]:
    """`math.fma`, which Numba does not implement."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _context, builder, _signature, arguments: builder.fma(*arguments)


@kernel
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate the polynomial with `coefficients`, highest order first, at `x` by Horner's rule."""
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = _fuse_multiply_add(value, x, coefficient)
    return value


@kernel
def compute_cos_sin(angle: float) -> tuple[float, float]:
    """Compute the cosine and sine to 3e-16 for |`angle`| < 1e6 rad."""
    quarter_turns = np.rint(angle * (2 / np.pi))
    # Subtract pi/2 in two parts, for precision.
    remainder = (angle - quarter_turns * 1.5707963267341256) - quarter_turns * 6.077100506506192e-11
    cos = _evaluate_polynomial(_COS_COEFFICIENTS, remainder * remainder)
    sin = _evaluate_polynomial(_SIN_COEFFICIENTS, remainder * remainder) * remainder
    quadrant = quarter_turns - 4.0 * np.floor(quarter_turns * 0.25)
    is_odd = (quadrant == 1.0) | (quadrant == 3.0)
    sign = -1.0 if quadrant >= 2.0 else 1.0
    return sign * (-sin if is_odd else cos), sign * (cos if is_odd else sin)


@kernel
def compute_log(value: float) -> float:
    """Compute the natural logarithm to 1e-12 for a positive, normal `value`."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BIT_COUNT
    mantissa = np.int64(bits - (exponent << _MANTISSA_BIT_COUNT)).view(np.float64)  # from sqrt(1/2) to sqrt(2)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return np.int32(exponent) * math.log(2.0) + 2.0 * ratio * _evaluate_polynomial(_ATANH_COEFFICIENTS, ratio * ratio)
