"""Passes over rows that the workers keep, and over rows that are too many to keep."""

import dask.array as da
import numpy as np

from elor_dask import OrdinalLogistic
from elor_dask.execution.blocks import Layout
from elor_dask.execution.keeping import kept_if_small
from elor_dask.execution.sources import rows_from_arrays
from tests.cluster.support import wait_until
from tests.groups.ratings import ratings


def logged(X, rows, log):
    """X in chunks, each of which adds a byte to the log whenever it is read."""

    def read(chunk):
        with log.open("a") as file:
            file.write(".")
        return chunk

    return da.from_array(X, (rows, -1)).map_blocks(read, meta=X[:0])


def test_a_fit_reads_kept_rows_once_and_gives_the_same_model(client, sample_rows, tmp_path):
    rows, log = ratings(6000, 800), tmp_path / "log"
    X = rows[["rater", "item"]].to_numpy(float)
    sample_rows(1000)
    kept, alone = (
        OrdinalLogistic(formula="re(x0) + re(x1)").fit(own, rows.y)
        for own in (logged(X, 200, log), X)
    )
    # The first pass, the search for groups, and the reading that is kept.
    assert len(log.read_text()) == 3 * 30 and kept.n_passes_ > 5
    np.testing.assert_allclose(kept.predict_proba(X), alone.predict_proba(X), atol=1e-7)
    wait_until(lambda: not any("keep" in str(key) for key in client.who_has()))


def test_rows_that_do_not_fit_are_read_in_each_pass(client, tmp_path):
    log = tmp_path / "log"
    rows = rows_from_arrays(logged(np.ones((10, 1)), 5, log), Layout(("x",)))
    with kept_if_small(rows, 1e15) as same:
        assert [same.reduce("sum", lambda b: b.X.sum(), np.add) for _ in range(3)] == [10] * 3
    assert len(log.read_text()) == 3 * 2
