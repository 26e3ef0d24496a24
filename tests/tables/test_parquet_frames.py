"""Dask frames of many Parquet files give what pandas gives, and rows are paired by position."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, metrics, plots
from elor_dask.execution.partitions import partitions
from tests.cluster.support import slow
from tests.helpers import ordinal_data

X, Y = ordinal_data(360)
ROW = np.arange(360)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    kind=np.array(list("pqr"))[ROW % 3], y=Y, w=1.0 + ROW % 2, g=ROW // 4, part=ROW // 60
)
FRAME = FRAME.assign(**{f"unused{i}": np.sin(ROW * i) for i in range(1, 12)})
COLUMNS = ["a", "b", "kind"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    FRAME.to_parquet(folder / "hive", partition_cols=["part"], index=False)
    (folder / "files").mkdir()
    for part in range(7):  # the last is empty
        FRAME[FRAME.part == part].to_parquet(folder / f"files/{part}.parquet", index=False)
    return folder


def filtered(frame):
    return frame[(frame.g < 15) | (frame.g >= 33)]


READERS = {
    "files": lambda folder: dd.read_parquet(folder / "files"),
    "filtered": lambda folder: filtered(dd.read_parquet(folder / "files")),
    "hive": lambda folder: dd.read_parquet(folder / "hive", filters=[("part", "!=", 2)]),
    "arrow": lambda folder: filtered(dd.read_parquet(str(folder / "files"), filesystem="arrow")),
    "shuffled": lambda folder: dd.read_parquet(folder / "files").shuffle("g", npartitions=3),
}


def arguments(frame):
    return frame[COLUMNS], frame["y"], frame["w"], frame["g"]


def assert_fits_as_pandas(lazy):
    frame = lazy.compute()
    with warnings.catch_warnings(action="error", category=ElorWarning):
        model = OrdinalLogistic().fit(*arguments(lazy))
        score = model.score(*arguments(lazy)[:3])
    expected = OrdinalLogistic().fit(*arguments(frame))
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-6)
    np.testing.assert_allclose(model.coef_se_, expected.coef_se_, rtol=1e-6)
    assert score == pytest.approx(expected.score(*arguments(frame)[:3]))


@pytest.mark.parametrize("reader", READERS)
def test_fit_and_score(folder, reader):
    assert_fits_as_pandas(READERS[reader](folder))


@slow
def test_on_a_cluster(folder, client):
    assert_fits_as_pandas(READERS["filtered"](folder))


def test_every_other_method(folder):
    lazy = READERS["filtered"](folder)
    frame = lazy.compute()
    model = ELOR(fusion="product").fit(*arguments(frame))
    for method in ("predict", "predict_proba", "predict_level_proba", "member_proba"):
        found, expected = (getattr(model, method)(data[COLUMNS]) for data in (lazy, frame))
        np.testing.assert_allclose(found.compute(), expected)
    for method in (model.marginal_effects, model.effect_curves, model.parallel_slopes):
        pd.testing.assert_frame_equal(method(*arguments(lazy)), method(*arguments(frame)))

    def results(data):
        X, y, w, _ = arguments(data)
        shares = data[["w"]].assign(p=0.1, q=0.2, r=0.3, s=0.4)[list("pqrs")]
        yield metrics.mae(y, model.predict(X), sample_weight=w)
        yield metrics.rps(y, model.predict_level_proba(X), sample_weight=w)
        yield metrics.log_loss(y, shares)
        yield metrics.get_scorer("neg_rps")(model, X, y)
        yield OrdinalLogistic().fit(X, y).partial_fit(X, y, sample_weight=w).n_features_in_
        ax = plots.reliability(model, X, y, w, ax=Figure().subplots())
        yield from (value for line in ax.lines for value in line.get_ydata())

    np.testing.assert_allclose(list(results(lazy)), list(results(frame)))


def test_partial_fit_learns_from_every_file(folder):
    lazy, model = READERS["files"](folder), OrdinalLogistic(C=1)
    for _ in range(2):
        model.partial_fit(lazy[COLUMNS], lazy["y"], classes=range(4))
    twice = OrdinalLogistic(C=1).fit(FRAME[COLUMNS], Y, np.full(360, 2))
    assert (abs(model.coef_ - twice.coef_) < 0.5 * twice.coef_se_).all()


def test_only_the_columns_in_use_are_read(folder):
    graph = partitions(READERS["filtered"](folder)[["a"]])[0].dask
    read = [key for key in graph if key[0].startswith("read_parquet")]
    assert {name for key in read for name in graph[key]().columns} == {"a", "g"}


@pytest.mark.parametrize("lazy", [False, True])
def test_indexes_that_differ_are_named(lazy):
    frame = dd.from_pandas(FRAME, npartitions=3) if lazy else FRAME
    X, y = frame[["a", "b"]], frame["y"]
    with pytest.warns(ElorWarning, match="indexes of X and y differ"):
        model = OrdinalLogistic().fit(X.sort_values("a"), y)
    by_position = OrdinalLogistic().fit(FRAME[["a", "b"]].sort_values("a").to_numpy(), Y)
    np.testing.assert_allclose(model.coef_, by_position.coef_)
    turned = FRAME["w"][::-1]
    for call, names in [
        (lambda: model.score(X, FRAME["y"][::-1]), "X and y"),
        (lambda: model.partial_fit(X, Y, sample_weight=turned), "X and sample_weight"),
        (lambda: model.marginal_effects(X, Y, None, FRAME["g"][::-1]), "X and groups"),
        (lambda: metrics.get_scorer("neg_mae")(model, X, FRAME["y"][::-1]), "X and y"),
        (lambda: metrics.mae(y, FRAME["y"][::-1]), "y_true and y_pred"),
    ]:
        with pytest.warns(ElorWarning, match=f"indexes of {names} differ"):
            call()


def test_indexes_that_agree_are_not_remarked_on(folder):
    ordered = FRAME.sort_values("a")
    lazy = dd.from_pandas(ordered, npartitions=3, sort=False)
    with warnings.catch_warnings(action="error", category=ElorWarning):
        model = OrdinalLogistic().fit(lazy[["a"]], ordered["y"])
        assert model.score(READERS["files"](folder)[["a"]], FRAME["y"]) == model.score(lazy, lazy.y)


def test_digits_in_text_are_named():
    frame = FRAME[["a"]].assign(postcode=np.array(["10115", "80331", "50667"])[ROW % 3])
    with pytest.warns(ElorWarning, match="'postcode' hold text.*astype"):
        model = OrdinalLogistic().fit(frame, Y)
    assert model.encoded_features_.tolist() == ["a", "postcode"]
    with warnings.catch_warnings(action="error", category=ElorWarning):
        model.fit(frame.astype({"postcode": "category"}), Y)
    assert len(model.encoded_features_) == 3


def test_a_polars_lazy_frame_is_to_be_collected():
    frame = pytest.importorskip("polars").DataFrame({"a": X[:, 0]})
    with pytest.raises(ElorError, match=r"frame.collect\(\)"):
        OrdinalLogistic().fit(frame.lazy(), Y)
    assert OrdinalLogistic().fit(frame, Y).feature_names_in_.tolist() == ["a"]


def test_an_ordered_target_keeps_its_order_over_many_files(tmp_path):
    X, ranks = ordinal_data(1200, levels=3)
    names = ["lo", "mid", "hi"]
    frame = pd.DataFrame({"a": X[:, 0], "y": pd.Categorical.from_codes(ranks, names, ordered=True)})
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    model = OrdinalLogistic().fit(lazy[["a"]], lazy["y"])
    assert model.levels_.tolist() == names
    predicted = model.predict(frame)
    assert metrics.mae(lazy["y"], predicted) == metrics.mae(frame["y"], predicted)
    other = frame.assign(y=frame["y"].cat.reorder_categories(names[::-1]))
    dd.from_pandas(other, 1).to_parquet(tmp_path, name_function=lambda _: "part.6.parquet")
    with pytest.raises(ElorError, match=r"partitions have different categories.*levels="):
        OrdinalLogistic().fit(*(dd.read_parquet(tmp_path)[name] for name in (["a"], "y")))
