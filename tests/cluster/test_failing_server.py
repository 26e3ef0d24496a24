"""What the user is told when a web server refuses a part of the input."""

import re
from itertools import count
from types import SimpleNamespace

import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

from benchmarks.web import serving
from elor_dask import ElorError, OrdinalLogistic, fit, predict
from elor_dask.cli.main import main
from elor_dask.execution import keeping, sources
from tests.cluster.support import assert_same_store
from tests.helpers import ordinal_data, plain_store

X, Y = ordinal_data(500, 2, 3)
CHUNK = "/d.zarr/X/c/3/0"
SAID = {
    503: r"the server answered 503 Service Unavailable\. That may pass",
    403: r"the server answered 403 Forbidden\. Check the credentials",
    404: r"not found .*nothing was removed",
}


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Set `failure` to a function from a request's method and path to its status."""
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(sources, "block_rows", lambda *_: 100)
    web = SimpleNamespace(failure=lambda *_: None)
    web.local = plain_store(tmp_path / "d.zarr", {"X": (100, 2), "y": (100,)}, X=X, y=Y)
    with serving(tmp_path, failure=lambda *request: web.failure(*request)) as (web.root, _):
        web.url = f"{web.root}/d.zarr"
        yield web


@pytest.mark.parametrize("where", ["on workers", "in this process"])
def test_a_refused_chunk_is_explained(web, tmp_path, request, where):
    fit(web.local, model := tmp_path / "model", OrdinalLogistic())
    if where == "on workers":
        request.getfixturevalue("client")
    for status, said in SAID.items():
        web.failure = lambda *request, status=status: request == ("GET", CHUNK) and status
        message = re.escape(f"Cannot reach {web.root}{CHUNK}: ") + said
        with pytest.raises(ElorError, match=message):
            fit(web.url, tmp_path / f"model{status}", OrdinalLogistic())
        with pytest.raises(ElorError, match=message):
            predict(model, web.url, tmp_path / f"out{status}.zarr")
    web.failure = lambda _, path: path == CHUNK and 503
    with pytest.raises(ElorError, match=rf"{web.url}.*{SAID[503]}"):
        OrdinalLogistic().fit(zarr.open_array(f"{web.url}/X", mode="r"), Y)


@pytest.mark.parametrize("status", [503, 403])
@pytest.mark.parametrize(
    "file", [CHUNK, "/d.zarr/zarr.json", "/d.zarr/X/zarr.json", "/d.zarr/y/zarr.json", "/t.csv"]
)
def test_a_refused_file_is_not_called_absent_or_damaged(web, tmp_path, file, status):
    web.failure = lambda _, path: path == file and status
    data = [web.root + file, "--target", "y"] if file == "/t.csv" else [web.url]
    result = CliRunner().invoke(main, ["fit", data[0], str(tmp_path / "model"), *data[1:]])
    assert re.fullmatch(rf"Error: Cannot reach {data[0]}\S*: {SAID[status]}.*\n", result.output)


@pytest.mark.filterwarnings("ignore:A run that was writing")
def test_a_table_whose_server_fails_at_any_request_is_explained(web, tmp_path):
    pd.DataFrame({"x": X[:, 0], "y": Y}).to_csv(tmp_path / "t.csv", index=False)
    for n_answered in count():
        asked = count()
        web.failure = lambda *_, asked=asked, n=n_answered: next(asked) >= n and 503
        try:
            fit(f"{web.root}/t.csv", tmp_path / "model", OrdinalLogistic(), target="y")
            break
        except ElorError as error:
            assert re.search(rf"t\.csv: {SAID[503]}", str(error))
    assert n_answered > 3


def test_a_fit_resumes_once_the_failure_has_passed(web, tmp_path, monkeypatch, sample_rows):
    sample_rows(100)
    monkeypatch.setattr(keeping, "_SHARE", 1e-9)  # so that each pass fetches the rows
    fetches = count()
    web.failure = lambda *request: request == ("GET", CHUNK) and next(fetches) == 1 and 503
    with pytest.raises(ElorError, match=rf"(?s){SAID[503]}.*--resume"):
        fit(web.url, tmp_path / "found", OrdinalLogistic())
    fit(web.url, tmp_path / "found", OrdinalLogistic(), resume=True)
    fit(web.local, tmp_path / "expected", OrdinalLogistic())
    assert_same_store(tmp_path / "found", tmp_path / "expected")
