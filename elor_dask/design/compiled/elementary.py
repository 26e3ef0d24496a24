"""exp and log1p as polynomials, right to the last digit or two of either float type.

A call to the C library's own would keep a loop from becoming vector instructions. They serve only
inside routines.
"""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
# log 2 in two parts. The first has so few digits that its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.1219444005469058e-4


def decay(x: Any) -> Any:
    """exp(-x) for x >= 0. It levels off where its square would be denormal, and so slow."""
    raise NotImplementedError


def log1p(x: Any) -> Any:
    """log(1 + x) for 0 <= x <= 1."""
    raise NotImplementedError


def _horner(_: Any, series: Any, x: Any) -> Any:
    """Horner's rule, written out in full, since the compiler would not unroll a long loop."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *rest = (builder.extract_value(arguments[0], k) for k in range(len(series)))
        for coefficient in rest:
            product = builder.fmul(total, arguments[1], flags=["contract"])
            total = builder.fadd(product, coefficient, flags=["contract"])
        return total

    return x(series, x), emit


_polynomial: Any = intrinsic(_horner)


@overload(decay, jit_options=_OPTIONS)
def _decay(x: Any) -> Any:
    real, facts = as_dtype(x).type, np.finfo(as_dtype(x))
    whole, degree, most = (np.int32, 7, 40) if facts.bits == 32 else (np.int64, 13, 340)
    series = tuple(real(1 / math.factorial(power)) for power in range(degree, -1, -1))
    bias, digits = facts.maxexp - 1, facts.nmant

    def kernel(x: Any) -> Any:
        x = real(most) if x > real(most) else x
        halvings = np.rint(x * real(1 / math.log(2)))
        rest = (halvings * real(_LOG2_HIGH) - x) + halvings * real(_LOG2_LOW)
        count = np.int32(halvings if halvings == halvings else real(0))
        return _polynomial(series, rest) * whole((bias - count) << digits).view(real)

    return kernel


@overload(log1p, jit_options=_OPTIONS)
def _log1p(x: Any) -> Any:
    real = as_dtype(x).type
    degree = 13 if real is np.float32 else 33
    series = tuple(real(2 / power) for power in range(degree, 0, -2))

    def kernel(x: Any) -> Any:
        ratio = x / (real(2) + x)  # the result is 2 artanh(ratio)
        return _polynomial(series, ratio * ratio) * ratio

    return kernel
