"""Each compiled routine against its NumPy twin."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from elor_dask.core.fusion import segment_log_proba
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.moments import Moments, column_sums
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order
from elor_dask.design.compiled import columns
from elor_dask.design.compiled.elementary import decay, log1p
from elor_dask.design.compiled.log_proba import logit_log_proba
from elor_dask.design.compiled.logit import logit_sums
from tests.helpers import loss_sums

RELABELLINGS = [
    Relabelling.single(2),
    Relabelling.single(6),
    Relabelling.ensemble(2),
    Relabelling.ensemble(5),
    Relabelling.ensemble(11),  # more members than are multiplied at once
    Relabelling.ensemble(7).subset(np.array([2, 6])),
]
# Around the sizes of a step, a tile and a span.
SHAPES = [(0, 3), (1, 1), (7, 2), (513, 4), (1030, 11), (8193, 8), (20_000, 21)]


@numba.njit
def _both(x):
    return [decay(value) for value in x], [log1p(value / x[-1]) for value in x]


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 40), (np.float64, 340)])
def test_the_polynomials_are_right_to_the_last_digits(dtype, most):
    x = np.append(0, np.geomspace(1e-12, most, 5000)).astype(dtype)
    decayed, logged = _both(x)
    tolerance = 3 * np.finfo(dtype).eps
    np.testing.assert_allclose(decayed, np.exp(-x.astype(float)), rtol=tolerance)
    np.testing.assert_allclose(logged, np.log1p((x / x[-1]).astype(float)), rtol=tolerance)


def case(relabelling, n, p, dtype, size=0.4):
    random = np.random.default_rng([n, p])
    X = (100 + random.normal(size=(n, p))).astype(dtype)
    X[random.random((n, p)) < 0.02] = np.nan
    loss = CumulativeLoss(relabelling, "logit")
    coef = size * random.normal(size=(relabelling.n_members, p))
    params = np.hstack([coef, loss.start(np.arange(1.0, 1 + relabelling.n_levels))])
    rest = random.integers(0, relabelling.n_levels, n), random.random(n), random.random(n)
    return loss, X, np.nan_to_num(X.astype(float) - 100), rest, params


@pytest.mark.parametrize("relabelling", RELABELLINGS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize("size", [0.4, 30])
def test_sums(relabelling, dtype, tolerance, size):
    for n, p in SHAPES:
        loss, X, Z, (ranks, weights, squared), params = case(relabelling, n, p, dtype, size)
        expected = loss_sums(loss, Z, ranks, weights, params, Order.MEAT, squared)
        for need in Order:
            center = np.full(p, 100, dtype)
            found = logit_sums(loss, X, center, ranks, weights, squared, params, need)
            assert (found.hessian is None, found.meat is None) == (need < 2, need < 3)
            for name, value in vars(found).items():
                if value is not None:
                    right = getattr(expected, name)
                    allowed = tolerance * max(1, size) * max(1, np.abs(right).max())
                    np.testing.assert_allclose(value, right, rtol=0, atol=allowed, err_msg=name)


def test_products_on_a_processor_without_avx512(tmp_path):
    code = """
import numpy as np
from elor_dask.design.compiled import tiles
assert (tiles.DOWN, tiles.ACROSS) == (3, 4)
Z = tiles.new_tile(11, np.float32)
Z[:11] = np.random.default_rng(0).normal(size=Z[:11].shape)
tiles.clear(Z[:1], 37)
out, rows = np.zeros((11 + tiles.SPARE,) * 2), Z[:11, :37].astype(float)
tiles.add_gram(Z[0], Z, 37, out)
np.testing.assert_allclose(np.tril(out[:11, :11]), np.tril(rows * rows[0] @ rows.T), atol=1e-4)
"""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | plain, check=True)


def test_float32_stays_accurate_for_a_very_rare_level():
    loss, X, Z, (ranks, weights, _), params = case(Relabelling.ensemble(4), 3000, 3, np.float32)
    params[1, 3:] = 0.1, 0.1 + 1e-6
    center = np.full(3, 100, np.float32)
    single = logit_sums(loss, X, center, ranks, weights, weights, params, Order.HESSIAN)
    double = loss_sums(loss, Z, ranks, weights, params, Order.HESSIAN)
    steps = (np.linalg.solve(s.hessian[1], s.gradient[1]) for s in (single, double))
    np.testing.assert_allclose(*steps, rtol=1e-3)


@pytest.mark.parametrize("wild", [1e38, np.inf, np.nan])
def test_a_wild_step_never_looks_good(wild):
    loss, X, _, rest, params = case(Relabelling.single(3), 100, 2, np.float32)
    params[0, :2] = wild
    with np.errstate(all="ignore"):
        found = logit_sums(loss, X, np.full(2, 90, np.float32), *rest, params, Order.GRADIENT)
    assert not found.value[0] < 1e30


@pytest.mark.parametrize("relabelling", RELABELLINGS)
@pytest.mark.parametrize("size", [0.4, 1e4])
def test_evidence(relabelling, size):
    for n, p in SHAPES:
        _, X, Z, _, params = case(relabelling, n, p, np.float32, size)
        coef, thresholds = params[:, :p], params[:, p:]
        found = logit_log_proba(X, np.full(p, 100.0), coef, thresholds, relabelling)
        expected = segment_log_proba(coef @ Z.T, thresholds, relabelling, "logit")
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14 * size)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("has_missing", [False, True])
def test_moments(dtype, has_missing):
    for n, p in SHAPES[1:]:
        _, X, _, (_, weights, _), _ = case(Relabelling.single(2), n, p, dtype)
        X = np.nan_to_num(X)
        if has_missing:
            X[0], X[:, -1] = np.nan, np.nan
        found, expected = (
            Moments.of(X, weights, sums) for sums in (columns.column_sums, column_sums)
        )
        assert found.has_missing == expected.has_missing == has_missing
        for name in ("weight", "mean", "squares", "low", "high"):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-10)
