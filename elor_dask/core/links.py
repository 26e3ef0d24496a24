"""Link functions, and the probability that a latent value falls between two thresholds.

The sign is R's: P(y <= j | x) = F(threshold_j - score). `lower` and `upper` below are thresholds
minus the score, and are infinite at the open ends of the scale. `inside` is
1 - exp(lower - upper), which is the same for all rows of a level, and so is computed beforehand.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

# Beyond these, exp(x) and x**2 overflow. Probabilities there are far below the smallest float.
EXP_LIMIT = 300.0
_SQUARE_LIMIT = 1e100


class IntervalLoss(NamedTuple):
    """-log P(lower < latent <= upper) and its derivatives, element by element.

    Derivatives are along `shift`, which moves both ends, and `gap`, which moves the upper end of a
    closed interval alone. Taken along the two ends instead, they cancel badly for a rare level.
    """

    loss: np.ndarray
    shift: np.ndarray
    gap: np.ndarray
    second: tuple[np.ndarray, np.ndarray, np.ndarray] | None  # shift-shift, shift-gap, gap-gap


class Link(ABC):
    """The distribution F of the latent noise."""

    is_log_concave = True  # the loss is then convex

    @abstractmethod
    def log_cdf(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_pdf(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_pdf_slope(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, p: np.ndarray) -> np.ndarray: ...

    def log_sf(self, x: np.ndarray) -> np.ndarray:
        """log(1 - F(x)). This default is for symmetric distributions."""
        return self.log_cdf(-x)

    def log_interval(self, lower: np.ndarray, upper: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """log(F(upper) - F(lower)), taken in the nearer tail."""
        right = lower > 0
        large = np.where(right, self.log_sf(lower), self.log_cdf(upper))
        small = np.where(right, self.log_sf(upper), self.log_cdf(lower))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(np.isneginf(small), -np.inf, np.minimum(small - large, 0))
            return large + np.log(-np.expm1(ratio))

    def interval_loss(
        self, lower: np.ndarray, upper: np.ndarray, inside: np.ndarray, second: bool
    ) -> IntervalLoss:
        lower, upper = lower.astype(np.float64), upper.astype(np.float64)
        log_p = self.log_interval(lower, upper, inside)
        with np.errstate(over="ignore", invalid="ignore"):
            at_lower, slope_lower = self._hazard(lower, log_p)
            at_upper, slope_upper = self._hazard(upper, log_p)
            shift = at_lower - at_upper
            if not second:
                return IntervalLoss(-log_p, shift, -at_upper, None)
            curvature = (
                shift * shift + slope_lower - slope_upper,
                -shift * at_upper - slope_upper,
                at_upper * at_upper - slope_upper,
            )
        return IntervalLoss(-log_p, shift, -at_upper, curvature)

    def _hazard(self, end: np.ndarray, log_p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """f(end) / p and f'(end) / p, which are 0 at an open end."""
        closed = np.isfinite(end)
        end = np.where(closed, end, 0.0)
        ratio = np.exp(np.where(closed, self.log_pdf(end) - log_p, -np.inf))
        return ratio, ratio * self.log_pdf_slope(end)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


class Logit(Link):
    """Its interval probability factors as F(upper) F(-lower) inside.

    Nothing cancels in that form, so it is accurate in float32 too.
    """

    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        return -_softplus(-x)

    def log_pdf(self, x: np.ndarray) -> np.ndarray:
        return -_softplus(x) - _softplus(-x)

    def log_pdf_slope(self, x: np.ndarray) -> np.ndarray:
        return -np.tanh(x / 2)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return special.logit(p)

    def log_interval(self, lower: np.ndarray, upper: np.ndarray, inside: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(inside) - _softplus(-upper) - _softplus(lower)

    def interval_loss(
        self, lower: np.ndarray, upper: np.ndarray, inside: np.ndarray, second: bool
    ) -> IntervalLoss:
        # F(-upper) and F(lower), each from one exponential that cannot overflow.
        tail_upper, tail_lower = np.exp(-np.abs(upper)), np.exp(-np.abs(lower))
        bulk_upper, bulk_lower = 1 / (1 + tail_upper), 1 / (1 + tail_lower)
        above = np.maximum(tail_upper, upper < 0) * bulk_upper
        below = np.maximum(tail_lower, lower > 0) * bulk_lower
        loss = np.maximum(lower, 0) - np.minimum(upper, 0)
        if loss.dtype == np.float32:  # log1p is six times slower, and float32 sums cannot tell
            loss -= np.log(bulk_upper * bulk_lower * inside)
        else:
            loss += np.log1p(tail_upper + tail_lower + tail_upper * tail_lower) - np.log(inside)
        pull = (1 - inside) / inside
        if not second:
            return IntervalLoss(loss, below - above, -above - pull, None)
        density = tail_upper * bulk_upper**2
        curvature = (density + tail_lower * bulk_lower**2, density, density + pull / inside)
        return IntervalLoss(loss, below - above, -above - pull, curvature)


class Probit(Link):
    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        return special.log_ndtr(x)

    def log_pdf(self, x: np.ndarray) -> np.ndarray:
        return -0.5 * (np.minimum(np.abs(x), _SQUARE_LIMIT) ** 2 + np.log(2 * np.pi))

    def log_pdf_slope(self, x: np.ndarray) -> np.ndarray:
        return -x

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return special.ndtri(p)


def _exp(x: np.ndarray) -> np.ndarray:
    """exp(x), continued past the limit by a line so that it keeps rising."""
    return np.exp(np.minimum(x, EXP_LIMIT)) * (1 + np.clip(x - EXP_LIMIT, 0, _SQUARE_LIMIT))


class CLogLog(Link):
    """F(x) = 1 - exp(-exp(x)): proportional hazards."""

    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        tail = -40.0  # below this, log F(x) = x to double precision
        return np.where(x < tail, x, np.log(-np.expm1(-_exp(np.maximum(x, tail)))))

    def log_sf(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isposinf(x), -np.inf, -_exp(x))

    def log_pdf(self, x: np.ndarray) -> np.ndarray:
        return x - _exp(x)

    def log_pdf_slope(self, x: np.ndarray) -> np.ndarray:
        return 1 - _exp(x)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-p))


class LogLog(CLogLog):
    """F(x) = exp(-exp(-x)), the mirror image of the complementary log-log."""

    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        return super().log_sf(-x)

    def log_sf(self, x: np.ndarray) -> np.ndarray:
        return super().log_cdf(-x)

    def log_pdf(self, x: np.ndarray) -> np.ndarray:
        return super().log_pdf(-x)

    def log_pdf_slope(self, x: np.ndarray) -> np.ndarray:
        return -super().log_pdf_slope(-x)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return -np.log(-np.log(p))


class Cauchit(Link):
    """Heavy tails. Unlike the others, its loss is not convex."""

    is_log_concave = False

    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.arctan2(1, -x) / np.pi)

    def log_pdf(self, x: np.ndarray) -> np.ndarray:
        return -np.log(np.pi) - 2 * np.log(np.hypot(1, x))

    def log_pdf_slope(self, x: np.ndarray) -> np.ndarray:
        return -2 * (x / np.hypot(1, x)) / np.hypot(1, x)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return np.tan(np.pi * (p - 0.5))


LINKS: dict[str, Link] = {
    "logit": Logit(),
    "probit": Probit(),
    "cloglog": CLogLog(),
    "loglog": LogLog(),
    "cauchit": Cauchit(),
}
