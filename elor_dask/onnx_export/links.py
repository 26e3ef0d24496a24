"""The log-probability of an interval under each link: the twin of `core.links`.

ONNX has no log1p or expm1, and onnxruntime has Erf and Atan only for floats. Fusion reads
log-probabilities far into the tails, so each is written out here to about 1e-10.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from elor_dask.core.fusion import FINITE_FLOOR
from elor_dask.core.links import EXP_LIMIT
from elor_dask.onnx_export.graph import Tensor

_DEGREE = 28

Tails = tuple[Tensor, Tensor]  # log F(x) and log(1 - F(x))


def log_interval(link: str, lower: Tensor, upper: Tensor, log_inside: Callable[[], Any]) -> Tensor:
    """Only the logit asks for `log_inside`. The others take the difference in the nearer tail."""
    if link == "logit":
        return (log_inside() - _softplus(-upper) - _softplus(lower)).at_least(FINITE_FLOOR)
    (below_lower, above_lower), (below_upper, above_upper) = map(_TAILS[link], (lower, upper))
    right = lower > 0
    large = right.choose(above_lower, below_upper).at_least(FINITE_FLOOR)
    small = right.choose(above_upper, below_lower)
    return (large + log_complement((small - large).at_most(0))).at_least(FINITE_FLOOR)


def log_complement(log_p: Tensor) -> Tensor:
    return (1 - log_p.exp()).log()


def _softplus(x: Tensor) -> Tensor:
    return x.at_least(0) + (1 + (-abs(x)).exp()).log()


def _log_of(tail: Callable[[np.ndarray], np.ndarray], size: Tensor, scale: float) -> Tensor:
    """For a function that falls like 1 / size: log t plus a polynomial in t = s / (s + size)."""

    def rest(u: np.ndarray) -> np.ndarray:
        t = (u + 1) / 2
        return np.log(tail(scale / t - scale) / t)

    coef = Chebyshev.interpolate(rest, _DEGREE).convert(kind=Polynomial).coef
    t = scale / (scale + abs(size))
    u = 2 * t - 1
    total = u * coef[-1] + coef[-2]
    for value in coef[-3::-1]:
        total = total * u + value
    return t.log() + total


def _symmetric(x: Tensor, tail: Tensor) -> Tails:
    left, bulk = x < 0, log_complement(tail)
    return left.choose(tail, bulk), left.choose(bulk, tail)


def _probit(x: Tensor) -> Tails:
    return _symmetric(x, _log_of(lambda a: special.erfcx(a / 2**0.5) / 2, x, 3) - x * x / 2)


def _cauchit(x: Tensor) -> Tails:
    return _symmetric(x, _log_of(lambda a: np.arctan2(1, a) / np.pi, x, 1))


def _cloglog(x: Tensor) -> Tails:
    hazard = x.at_most(EXP_LIMIT).exp() * (1 + (x - EXP_LIMIT).at_least(0))
    return (x < -12).choose(x - hazard / 2, log_complement(-hazard)), -hazard


_TAILS: dict[str, Callable[[Tensor], Tails]] = {
    "probit": _probit,
    "cauchit": _cauchit,
    "cloglog": _cloglog,
    "loglog": lambda x: _cloglog(-x)[::-1],
}
