"""A store that cannot be seen is never read as zeros, and one that cannot be listed is read."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import dask.array as da
import numpy as np
import pytest
import zarr

from elor_dask import ElorError, OrdinalLogistic, evaluate, load, metrics
from elor_dask.store.digests import files_digest
from tests.cluster.support import QUICK, assert_same_store, slow
from tests.helpers import elor, ordinal_data, plain_store

X, Y = ordinal_data(200)


def test_workers_in_another_folder_refuse_a_relative_path(client, tmp_path, monkeypatch):
    model = OrdinalLogistic().fit(X, Y)
    plain_store(tmp_path / "relative.zarr", X=X, y=Y, proba=model.predict_proba(X))
    monkeypatch.chdir(tmp_path)
    group, lazy_y = zarr.open_group("relative.zarr", mode="r"), da.from_array(Y, 50)
    for call in [
        lambda: model.predict(group["X"]).compute(),
        lambda: model.predict(da.from_zarr(group["X"])).compute(),
        lambda: model.score(group["X"], Y),
        lambda: model.score(da.from_array(X), group["y"]),
        lambda: model.marginal_effects(group["X"], lazy_y),
        lambda: metrics.rps(lazy_y, group["proba"]),
        lambda: metrics.mae(group["y"], lazy_y),
        lambda: OrdinalLogistic().fit(group["X"], lazy_y),
        lambda: OrdinalLogistic().fit(2 * da.from_zarr(group["X"]), Y),
    ]:
        with pytest.raises(ElorError, match=r"cannot read .*relative.zarr.* finds nothing there"):
            call()
    whole = zarr.open_array(tmp_path / "relative.zarr/X")
    np.testing.assert_array_equal(model.predict(whole).compute(), model.predict(X))


def test_a_lazy_result_checks_where_it_is_computed(shared_client, tmp_path, monkeypatch):
    plain_store(tmp_path / "relative.zarr", X=X)
    monkeypatch.chdir(tmp_path)
    model, array = OrdinalLogistic().fit(X, Y), zarr.open_array("relative.zarr/X")
    with pytest.raises(ElorError, match="finds nothing there"):
        model.predict(array).compute(scheduler=shared_client)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(ElorError, match="working folder"):
        model.predict(array).compute()


@pytest.mark.parametrize("status", [403, pytest.param(404, marks=slow)])
def test_a_web_server_need_not_list_its_folders(small_job, tmp_path, monkeypatch, status):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for store in (small_job.data, small_job.model):
        shutil.copytree(store, tmp_path / store.name)

    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(status)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=tmp_path), False
    ) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        data, model = (f"http://127.0.0.1:{server.server_port}/{n}.zarr" for n in ("data", "model"))
        try:
            elor("fit", data, tmp_path / "again", *QUICK)
            assert_same_store(tmp_path / "again", small_job.model)
            assert evaluate(model, data) == evaluate(small_job.model, small_job.data)
            # This server sends only whole files, and fsspec would ask for a large one in parts.
            (tmp_path / "large").write_bytes(bytes(12 * 2**20))
            places = data.replace("data.zarr", "large"), str(tmp_path / "large")
            assert len({files_digest({"file": place}) for place in places}) == 1
            (tmp_path / "model.zarr/coef/c/0/0").unlink()
            with pytest.raises(ElorError, match="'coef' are missing"):
                load(model)
        finally:
            server.shutdown()
