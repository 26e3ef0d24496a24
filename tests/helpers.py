"""Data and assertions that several test modules use."""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from click.testing import CliRunner

from elor_dask.cli.main import main
from elor_dask.core.losses import Targets
from elor_dask.design.matrix import DesignMatrix
from elor_dask.execution.blocks import Layout, default_feature_names
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.fitting.first_pass import TrainingData

PAPER_DATA = Path(__file__).parents[2] / "shared" / "data" / "paper"
needs_paper_data = pytest.mark.skipif(
    not PAPER_DATA.is_dir(), reason="the paper's data sets are not ours to ship, and are not here"
)


def ordinal_data(n=600, d=3, levels=4, seed=0):
    """Proportional odds with equally frequent levels, counted from 0."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    latent = X @ np.linspace(1.5, -1, d) + random.logistic(size=n)
    return X, np.searchsorted(np.quantile(latent, np.arange(1, levels) / levels), latent)


def emptied_middle(n, seed=0):
    """The treatment sends rows to both ends, which one model cannot express."""
    random = np.random.default_rng(seed)
    X = np.column_stack([random.integers(0, 2, n), random.normal(size=n)])
    latent = X[:, 1] + random.logistic(size=n)
    return X, np.where(np.abs(latent) < 1.5 - 1.2 * X[:, 0], 1, 2 * (latent > 0))


def chunked(X, y, rows):
    return da.from_array(X, (rows, -1)), da.from_array(y, rows)


def assert_same_members(found, expected, share=0.01):
    """Coefficients, thresholds and standard errors agree to this share of a standard error."""
    for name, error in [("coef_", "coef_se_"), ("thresholds_", "thresholds_se_")]:
        scale = getattr(expected, error)
        fitted = np.isfinite(scale)
        assert fitted.any()
        for attribute in (name, error):
            gap = getattr(found, attribute)[fitted] - getattr(expected, attribute)[fitted]
            assert np.abs(gap / scale[fitted]).max() < share, attribute


def plain_store(path, chunks=None, zarr_format=3, **arrays):
    """A zarr group as somebody else would write it."""
    group = zarr.create_group(path, zarr_format=zarr_format)
    for name, values in arrays.items():
        values = np.asarray(values)
        dtype = str if values.dtype.kind in "OU" else values.dtype
        shape = (chunks or {}).get(name, values.shape)
        group.create_array(name, shape=values.shape, dtype=dtype, chunks=shape)[:] = values
    return path


def elor(*arguments):
    """Run the command in this process, expecting success."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def refusal(*arguments):
    """Run the command, expecting one message and no traceback. Returns the message."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code != 0, result.output
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    return result.stderr


def loss_sums(loss, Z, ranks, weights, params, order, meat_weights=None):
    """A loss's sums on centred columns, by the plain NumPy path."""
    matrix, p = DesignMatrix(Z), Z.shape[1]
    targets = Targets(ranks, weights, weights if meat_weights is None else meat_weights)
    return matrix.sums(
        loss.derivatives(matrix.scores(params[:, :p]), params[:, p:], targets, order)
    )


def as_rows(X, y, weights=None):
    return rows_from_arrays(X, Layout(default_feature_names(X.shape[1])), y=y, weight=weights)


def first_pass(X, y, weights=None):
    return TrainingData.read(as_rows(X, y, weights), np.unique(y), seed=0)
