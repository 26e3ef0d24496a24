"""A narrow sparse X is made dense one block at a time, if that fits in memory."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sparse import COO

from elor_dask import ElorError, OrdinalLogistic
from tests.helpers import ordinal_data


@pytest.mark.parametrize("chunks", [(100, -1), (70, 2)])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array, sparse.coo_matrix, COO])
def test_sparse_blocks_give_the_dense_result(kind, chunks):
    X, y = ordinal_data(300, levels=3)
    X[np.abs(X) < 0.5] = 0
    lazy = da.from_array(X, chunks=chunks).map_blocks(kind)
    found, expected = OrdinalLogistic().fit(lazy, y), OrdinalLogistic().fit(X, y)
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-6)
    np.testing.assert_allclose(expected.predict_proba(lazy).compute(), expected.predict_proba(X))


def test_a_block_that_would_be_too_large_when_dense_is_refused():
    model = OrdinalLogistic().fit(*ordinal_data(300, levels=3))
    shape = 2**40, model.n_features_in_
    meta = sparse.csr_matrix((0, 0))
    X = da.from_delayed(dask.delayed(sparse.coo_matrix)(shape), shape, float, meta=meta)
    for call in (lambda: model.predict(X), lambda: model.fit(X, da.zeros(shape[0], chunks=-1))):
        with pytest.raises(ElorError, match=r"One chunk of X takes [\d.]+ TiB when it is dense"):
            call()


def test_a_narrow_sparse_matrix_gives_the_dense_result():
    X, y = ordinal_data(300, levels=3)
    found, expected = OrdinalLogistic().fit(sparse.csc_matrix(X), y), OrdinalLogistic().fit(X, y)
    np.testing.assert_allclose(found.coef_se_, expected.coef_se_)
    np.testing.assert_allclose(found.predict_proba(sparse.coo_array(X)), expected.predict_proba(X))
