import mpmath
import numpy as np
import pytest

from elor_dask.core.links import LINKS
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order
from tests.helpers import loss_sums

CDFS = {
    "logit": lambda x: 1 / (1 + mpmath.exp(-x)),
    "probit": mpmath.ncdf,
    "cloglog": lambda x: -mpmath.expm1(-mpmath.exp(x)),
    "loglog": lambda x: mpmath.exp(-mpmath.exp(-x)),
    "cauchit": lambda x: 0.5 + mpmath.atan(x) / mpmath.pi,
}
INTERVALS = [(-1, 0.5), (-6, -5.9), (5, 6), (-np.inf, -6), (6, np.inf), (0, 1e-4), (-30, 30)]


@pytest.mark.parametrize("name", LINKS)
def test_interval_probabilities_match_high_precision(name):
    extreme = [(40, 41), (-41, -40)] * (name not in ("cloglog", "loglog"))
    lower, upper = np.array(INTERVALS + extreme, float).T

    def cdf(x):
        return int(x > 0) if np.isinf(x) else CDFS[name](mpmath.mpf(x))

    with mpmath.workdps(500):
        exact = [float(mpmath.log(cdf(b) - cdf(a))) for a, b in zip(lower, upper, strict=True)]
    found = LINKS[name].log_interval(lower, upper, -np.expm1(lower - upper))
    np.testing.assert_allclose(found, exact, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("name", LINKS)
def test_quantile_inverts_the_cdf(name):
    p = np.array([1e-6, 0.2, 0.5, 0.99])
    np.testing.assert_allclose(np.exp(LINKS[name].log_cdf(LINKS[name].quantile(p))), p)


def problem(relabelling, name, n=40):
    random = np.random.default_rng(1)
    loss = CumulativeLoss(relabelling, name)
    coef = 0.4 * random.normal(size=(relabelling.n_members, 3))
    params = np.hstack([coef, loss.start(np.arange(1.0, 5))])
    return loss, (random.normal(size=(n, 3)), random.integers(0, 4, n), random.random(n)), params


@pytest.mark.parametrize("relabelling", [Relabelling.single(4), Relabelling.ensemble(4)])
@pytest.mark.parametrize("name", LINKS)
def test_derivatives_match_finite_differences(name, relabelling):
    loss, rows, params = problem(relabelling, name)
    sums = loss_sums(loss, *rows, params, Order.MEAT)
    for index, step in enumerate(1e-5 * np.eye(params.shape[1])):
        up, down = (
            loss_sums(loss, *rows, params + sign * step, Order.GRADIENT) for sign in (1, -1)
        )
        slope, curvature = (up.value - down.value) / 2e-5, (up.gradient - down.gradient) / 2e-5
        np.testing.assert_allclose(sums.gradient[:, index], slope, atol=1e-6)
        np.testing.assert_allclose(sums.hessian[:, index], curvature, atol=1e-6)
    Z, ranks, weights = rows
    on_scores, on_thresholds = loss.row_gradients(params[:, :3] @ Z.T, params[:, 3:], ranks)
    each = np.dstack([np.einsum("mn,np->nmp", on_scores, Z), on_thresholds.transpose(2, 0, 1)])
    np.testing.assert_allclose(np.einsum("n,nmp->mp", weights, each), sums.gradient, atol=1e-10)
    np.testing.assert_allclose(
        np.einsum("n,nmp,nmq->mpq", weights, each, each), sums.meat, atol=1e-9
    )


def test_float32_stays_accurate_for_a_very_rare_level():
    loss, (Z, ranks, weights), params = problem(Relabelling.ensemble(4), "logit", n=3000)
    params[1, 3:] = 0.1, 0.1 + 1e-6
    Z = Z.astype(np.float32)
    single = loss_sums(loss, Z, ranks, weights, params, Order.HESSIAN)
    double = loss_sums(loss, Z.astype(float), ranks, weights, params, Order.HESSIAN)
    np.testing.assert_allclose(single.value, double.value, rtol=1e-6)
    steps = (np.linalg.solve(s.hessian[1], s.gradient[1]) for s in (single, double))
    np.testing.assert_allclose(*steps, rtol=1e-3)
