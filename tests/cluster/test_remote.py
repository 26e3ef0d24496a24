"""What a fit fetches from a store that is across a network."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from threading import get_ident
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import zarr

from benchmarks.web import serving
from elor_dask import ELOR, ElorError, OrdinalLogistic, fit, tune
from elor_dask.execution import keeping, sources, tasks
from elor_dask.execution.blocks import Layout
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.execution.sources import rows_from_arrays
from tests.cluster.support import At, assert_same_store, wait_until
from tests.helpers import ordinal_data, plain_store

HEIGHT, N_BLOCKS = 100, 25
X, Y = ordinal_data(HEIGHT * N_BLOCKS, 2, 3)


class Notes(Listener):
    def __init__(self):
        self.text = ""

    def noted(self, message):
        self.text += message

    def replayed(self, stage):
        self.text += f"Replayed {stage}."


@pytest.fixture
def web(tmp_path, monkeypatch, sample_rows):
    """A store of many small blocks, on disk and on a web server."""
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(sources, "block_rows", lambda *_: HEIGHT)
    sample_rows(300)
    local = plain_store(tmp_path / "data", {"X": (HEIGHT, 2), "y": (HEIGHT,)}, X=X, y=Y)
    with serving(tmp_path) as (url, sent):

        def fetches():
            """How often each chunk of X has been sent, beside the workers' check of the store."""
            check = "/data/X/c/0/0", "bytes=0-4095"
            counts = Counter(path for path, _, part in sent if (path, part) != check)
            return [counts[f"/data/X/c/{index}/0"] for index in range(N_BLOCKS)]

        yield SimpleNamespace(local=local, url=f"{url}/data", fetches=fetches)


def rows_at(url):
    return rows_from_arrays(zarr.open_array(f"{url}/X", mode="r"), Layout(("a", "b")))


def total(rows):
    return rows.reduce("sum", lambda block: block.X.sum(), np.add)


@pytest.mark.parametrize("where", ["on workers", "in this process"])
def test_a_fit_fetches_each_chunk_once(web, tmp_path, request, where):
    fit(web.local, tmp_path / "expected", ELOR(fusion="product"))
    client = request.getfixturevalue("client") if where == "on workers" else None
    model = fit(web.url, tmp_path / "found", ELOR(fusion="product"), _job=Job(notes := Notes()))
    assert model.n_passes_ >= 3 and web.fetches() == [1] * N_BLOCKS
    assert notes.text.count("fetched once") == 1
    assert_same_store(tmp_path / "found", tmp_path / "expected")
    if client:
        wait_until(lambda: not client.who_has())


def test_tuning_and_a_formula_fetch_each_chunk_once(web, tmp_path):
    tune(web.url, tmp_path / "tuned", OrdinalLogistic(), grid={"C": [0.1, 10]}, folds=2)
    assert web.fetches() == [1] * N_BLOCKS
    for name, data in [("found", web.url), ("expected", web.local)]:
        fit(data, tmp_path / name, OrdinalLogistic(formula="poly(x1, 2)"))
    assert web.fetches() == [2] * N_BLOCKS
    assert_same_store(tmp_path / "found", tmp_path / "expected")


def test_a_dask_array_from_a_remote_store_is_kept_too(web, client):
    model = OrdinalLogistic().fit(2 * da.from_zarr(f"{web.url}/X"), Y)
    assert model.n_passes_ >= 3 and web.fetches() == [1] * N_BLOCKS


def test_a_fit_resumes_where_the_rows_no_longer_fit(web, client, tmp_path, monkeypatch):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(web.url, tmp_path / "found", OrdinalLogistic(), _job=Job(At("pass 2", stop)))
    wait_until(lambda: not client.who_has())
    monkeypatch.setattr(keeping, "_SHARE", 1e-9)
    notes = Notes()
    model = fit(web.url, tmp_path / "found", OrdinalLogistic(), resume=True, _job=Job(notes))
    assert "Replayed pass 1." in notes.text and notes.text.count("fetched in every pass") == 1
    assert web.fetches() == [model.n_passes_] * N_BLOCKS
    fit(web.local, tmp_path / "expected", OrdinalLogistic())
    assert_same_store(tmp_path / "found", tmp_path / "expected")


def test_kept_rows_serve_only_the_passes_that_would_read_the_same(web):
    with keeping.kept_if_remote(rows_at(web.url)) as rows:
        assert total(rows) == total(rows) == pytest.approx(X.sum())
        assert web.fetches() == [1] * N_BLOCKS
        assert total(rows.subset([1])) == X[HEIGHT : 2 * HEIGHT].sum()
        assert total(rows.with_layout(convert=np.abs)) == pytest.approx(np.abs(X).sum())
    before = web.fetches()
    total(rows)
    assert web.fetches() == [count + 1 for count in before]


def test_a_task_on_a_worker_reads_remote_blocks_ahead(web, client, monkeypatch):
    def read_elsewhere(source):  # local, so that it is sent whole: workers cannot import tests
        return SimpleNamespace(thread=get_ident())

    def count(block):
        return int(block.thread != get_ident())

    for place, expected in [(web.url, 20), (web.local, 0)]:  # the last tasks have one block each
        rows = rows_at(place)
        rows = replace(rows, blocks=[partial(read_elsewhere, block) for block in rows.blocks])
        assert rows.reduce("count", count, np.add) == expected
    monkeypatch.setattr(sources, "memory_per_task", lambda: 6 * X[:HEIGHT].nbytes)
    assert not rows_at(web.url).reads_ahead  # there is room for one block only


def test_exactly_one_block_is_read_ahead():
    begun = []

    def work(read):
        index = read()
        wait_until(lambda: len(begun) == min(index + 2, 6))
        return [index]

    readers = [lambda index=index: begun.append(index) or index for index in range(6)]
    spec = tasks.TaskSpec(work, "token", (), list.__add__, reads_ahead=True)
    assert tasks.apply(spec, *readers) == sorted(begun) == list(range(6))


@pytest.mark.parametrize("keep", [keeping.kept_if_remote, nullcontext])
def test_a_damaged_chunk_is_named_though_it_is_read_ahead(web, client, keep):
    (web.local / "X/c/2/0").write_bytes(b"damaged")
    with keep(rows_at(web.url)) as rows, pytest.raises(ElorError, match="Rows 200 to 299 of"):
        total(rows)
