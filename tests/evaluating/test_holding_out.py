"""Holding rows out by a column, against the same split made with pandas."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from elor_dask import (
    ElorError,
    ElorWarning,
    OrdinalLogistic,
    calibrate,
    evaluate,
    fit,
    ingest,
    load,
    tune,
)
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.tables import holdout
from tests.evaluating.orders import FEATURES, JUNE, fitted, orders, rps_of, saved
from tests.helpers import elor, plain_store, refusal

ORDERS = orders()
JULY = ORDERS["date"] >= "2024-07-01"


def sides(table, **options):
    """Each row's side, as `ingest` stores it."""
    store = table.with_suffix(".zarr")
    ingest(table, store, **{"target": "stars", "features": FEATURES} | options, overwrite=True)
    return xr.open_zarr(store, consolidated=False)["held_out"].to_numpy()


def assert_holds_out(model, data, held):
    result = evaluate(model, data)
    assert (result["rows"], result["n_rows"]) == ("holdout", held.sum())
    assert result["rps"] == pytest.approx(rps_of(model, ORDERS[held]), rel=1e-6)
    assert load(model)._model.level_counts.sum() == (~held).sum()


@pytest.mark.parametrize(
    ("after", "held"),
    [
        (JUNE, JULY),
        ({"date": datetime.date(2024, 6, 30)}, JULY),
        ({"DATE": pd.Timestamp("2024-06-30")}, ORDERS["date"] > "2024-06-30 00:00"),
        ("date=2024-06-30T08:00+02:00", ORDERS["date"] > "2024-06-30 06:00"),
        ({"week": 9}, ORDERS["week"] > 9),
        ("price=0.64", ORDERS["price"] > 0.64),
    ],
)
def test_the_boundary_is_on_the_training_side(tmp_path, after, held):
    np.testing.assert_array_equal(sides(saved(tmp_path, ORDERS), holdout_after=after), held)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_column_with_a_zone_needs_a_boundary_with_one(tmp_path, ending):
    table = saved(tmp_path, ORDERS.assign(date=ORDERS.date.dt.tz_localize("Asia/Tokyo")), ending)
    with pytest.raises(ElorError, match=r"has a time zone.*2024-06-30 23:59:59\+"):
        sides(table, holdout_after=JUNE)
    found = sides(table, holdout_after={"date": "2024-06-30 23:59:59+09:00"})
    np.testing.assert_array_equal(found, JULY)


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
@pytest.mark.parametrize("formula", [None, "price + re(shop) + region"])
def test_the_model_is_that_of_the_training_rows_alone(tmp_path, formula):
    frame = ORDERS.assign(amount=ORDERS.stars + ORDERS.week / 13)
    frame.loc[JULY, ["region", "shop", "price", "amount"]] = "east", "new", np.nan, 99
    options = {"target": "amount", "bins": 3, "features": [*FEATURES, "shop"]}
    estimator = OrdinalLogistic(formula=formula)
    split = load(fitted(saved(tmp_path, frame), estimator, holdout_after=JUNE, **options))
    alone = load(fitted(saved(tmp_path, frame[~JULY]), estimator, **options))
    assert split.levels_.tolist() == alone.levels_.tolist()
    assert split.summary()["term"].tolist() == alone.summary()["term"].tolist()
    np.testing.assert_allclose(split.predict_level_proba(frame), alone.predict_level_proba(frame))


def test_tuning_sees_no_held_out_row(tmp_path):
    options = {"target": "stars", "features": FEATURES, "grid": {"C": [0.01, 1]}, "folds": 2}
    found = [
        tune(
            saved(tmp_path, frame),
            tmp_path / name,
            OrdinalLogistic(),
            holdout_after=JUNE,
            **options,
        )
        for name, frame in {
            "a": ORDERS,
            "b": ORDERS.assign(stars=ORDERS.stars.mask(JULY, 1)),
        }.items()
    ]
    pd.testing.assert_frame_equal(found[0].candidates_, found[1].candidates_)


def test_those_rows_are_scored_and_calibrated_on_a_cluster(tmp_path, client):
    table = saved(tmp_path, ORDERS.assign(date=ORDERS.date.dt.strftime("%d/%m/%Y %H:%M")))
    model = fitted(table, holdout_after=JUNE)
    result = evaluate(model, table, by="shop")
    assert result["rps"] == pytest.approx(rps_of(model, ORDERS[JULY]))
    assert calibrate(model, table)["n_rows"] == JULY.sum()
    assert [own["n_rows"] for own in result["by"]] == ORDERS[JULY].groupby("shop").size().tolist()


def test_a_column_may_be_categories_to_the_model_and_numbers_to_the_split(tmp_path):
    table, model, held = saved(tmp_path, ORDERS), tmp_path / "m", ORDERS.week > 9
    flags = (
        "--target stars --single --features price,week --categorical week --holdout-after week=9"
    )
    assert "the rows with 'week' after 9" in elor("fit", table, model, *flags.split()).stdout
    printed = elor("evaluate", model, table, "--json")
    assert "held out of training: those with 'week' after 9." in printed.stderr
    assert json.loads(printed.stdout)["n_rows"] == held.sum()
    assert "--holdout and --holdout-after both" in refusal(
        "fit", table, tmp_path / "other", *flags.split(), "--holdout", 0.1
    )


def test_rows_without_a_value_are_on_neither_side(tmp_path):
    unknown = np.arange(len(ORDERS)) % 10 == 0
    table = saved(tmp_path, ORDERS.assign(week=ORDERS.week.mask(unknown, 99)))
    with pytest.warns(ElorWarning, match=r"24 row\(s\) have no value in column 'week'"):
        model = fitted(table, holdout_after={"week": 9}, na=["week=99"])
    counts = [evaluate(model, table, rows=rows)["n_rows"] for rows in ("train", "holdout", "all")]
    weeks = ORDERS.week[~unknown]
    assert counts == [(weeks <= 9).sum(), (weeks > 9).sum(), len(ORDERS)]
    assert load(model)._model.level_counts.sum() == counts[0]


def test_groups_stay_whole_in_any_order_case_and_chunking(tmp_path, request):
    def held_shops(frame, share=0.3, **options):
        found = sides(saved(tmp_path, frame), holdout_groups={"shop": share}, **options)
        by_shop = pd.Series(found).groupby(frame.shop.str.lower().to_numpy()).mean()
        assert set(by_shop) == {0, 1}
        return set(by_shop.index[by_shop == 1])

    shops = held_shops(ORDERS)
    assert len(shops) == 3 and held_shops(ORDERS, seed=1) != shops
    assert len(held_shops(ORDERS, 0.01)) == 1
    request.getfixturevalue("small_pieces")
    shouted = ORDERS.assign(shop=ORDERS.shop.mask(JULY, ORDERS.shop.str.upper()))
    assert held_shops(shouted.sample(frac=1, random_state=0)) == shops


def test_very_many_groups_are_held_out_by_chance(tmp_path, monkeypatch):
    monkeypatch.setattr(holdout, "_COUNTED_GROUPS", 100)
    frame = orders(4000).assign(shop=np.arange(4000) // 2)
    found = sides(saved(tmp_path, frame), holdout_groups="shop=0.25")
    assert (found[::2] == found[1::2]).all()
    assert found.mean() == pytest.approx(0.25, abs=3 * np.sqrt(0.25 * 0.75 / 2000))


def test_a_fit_follows_the_store_that_was_ingested_with_a_rule(tmp_path):
    table, store = saved(tmp_path, ORDERS), tmp_path / "data.zarr"
    summary = ingest(table, store, target="stars", features=FEATURES, holdout_after=JUNE)
    assert summary.n_held_out == JULY.sum()
    for data in (store, table):
        assert_holds_out(fitted(store), data, JULY)
    assert load(fitted(store, holdout=0))._model.level_counts.sum() == len(ORDERS)
    with pytest.raises(ElorError, match=r"does not hold the column 'date'.*ingest it again"):
        fitted(store, holdout_after={"date": "2024-06-25"})


def test_an_ingested_store_gives_its_features_codes_and_clusters(tmp_path):
    table, store = saved(tmp_path, ORDERS), tmp_path / "data.zarr"
    options = {"categorical": ["week"], "max_categories": 5, "group": "shop"}
    with pytest.warns(ElorWarning, match="learned its categories"):
        ingest(table, store, target="stars", **options)
        for after, held in [(JUNE, JULY), ({"week": 9}, ORDERS.week > 9)]:
            model = fitted(store, holdout_after=after)
            assert_holds_out(model, store, held)
            assert evaluate(model, table)["n_rows"] == held.sum()
        for column, n_held in [("shop", 3), ("region", 1)]:
            model = fitted(store, holdout_groups={column: 0.3})
            values = [own["value"] for own in evaluate(model, table, by=column)["by"]]
            assert len(values) == n_held
            assert_holds_out(model, store, ORDERS[column].isin(values))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_from_xarray_gives_its_times_and_labels(tmp_path, zarr_format, small_pieces):
    store = tmp_path / "data.zarr"
    vectors = {name: ("row", ORDERS[name].to_numpy()) for name in ("date", "shop")}
    X = ("row", "feature"), ORDERS[["price"]].to_numpy()
    data = xr.Dataset(
        {"X": X, "y": ("row", ORDERS.stars.to_numpy())}, vectors | {"feature": ["price"]}
    )
    data.chunk(row=50).to_zarr(store, zarr_format=zarr_format, consolidated=False)
    assert_holds_out(fitted(store, holdout_after=JUNE), store, JULY)
    model = fitted(store, holdout_groups={"shop": 0.3})
    shops = [own["value"] for own in evaluate(model, store, by="shop")["by"]]
    assert_holds_out(model, store, ORDERS.shop.isin(shops))


def test_a_plain_store_compares_float32_as_it_is_shown(tmp_path):
    X = np.float32([[0.1], [0.2], [0.3]] * 20)
    store = plain_store(
        tmp_path / "data", X=np.c_[X, np.float32(ORDERS.price[:60])], y=ORDERS.stars[:60]
    )
    assert evaluate(fitted(store, holdout_after={"x0": 0.2}), store)["n_rows"] == 20
    with pytest.raises(ElorError, match=r"no array or feature '\.\.'.*'X', 'y'.*'x0'"):
        fitted(store, holdout_after={"..": 1})


def test_a_fit_resumes_from_its_checkpoint_unless_the_column_has_changed(tmp_path):
    class Stopping(Listener):
        def started(self, stage, n_tasks, n_rows):
            if stage == "pass 1":
                raise KeyboardInterrupt

    class Noting(Listener):
        def replayed(self, stage):
            replayed.append(stage)

    arrays = {"X": ORDERS[["price"]], "y": ORDERS.stars, "week": ORDERS.week}
    store, replayed = plain_store(tmp_path / "data", **arrays), []
    arguments = store, tmp_path / "model", OrdinalLogistic()
    with pytest.raises(KeyboardInterrupt):
        fit(*arguments, holdout_after="week=9", _job=Job(Stopping()))
    with pytest.raises(ElorError, match="holdout_after"):
        fit(*arguments, holdout_after="week=8", resume=True)
    fit(*arguments, holdout_after="week=9", resume=True, _job=Job(Noting()))
    assert "held-out rows" in replayed
    zarr.open_array(store / "week")[0] += 1
    with pytest.raises(ElorError, match="changed since: the data"):
        fit(*arguments, holdout_after="week=9", resume=True)


def test_the_same_labels_with_another_column_are_not_scored_as_held_out(tmp_path):
    model = fitted(saved(tmp_path, ORDERS), holdout_after=JUNE)
    moved = saved(tmp_path, ORDERS.assign(date=ORDERS.date + pd.Timedelta("1D")))
    with pytest.raises(ElorError, match="other values in that column"):
        evaluate(model, moved)
    with pytest.raises(ElorError, match="lacks that column"):
        evaluate(model, saved(tmp_path, ORDERS.drop(columns="date")))
    assert evaluate(model, moved, rows="all")["n_rows"] == len(ORDERS)
    assert evaluate(model, saved(tmp_path, ORDERS[:50].assign(date="soon")))["rows"] == "all"
    with pytest.warns(ElorWarning, match="include those that the fit held out"):
        load(model).marginal_effects(ORDERS[FEATURES], ORDERS.stars)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout_after": "week=12"}, "No row is held out .* runs from 1 to 12"),
        ({"holdout_after": "date=2024-06-20"}, "No row is left to train on .* from 2024-06-21 to"),
        ({"holdout_after": "date=9"}, "needs a number in column 'date'"),
        ({"holdout_after": "week=2024-06-30"}, "needs a date in column 'week'"),
        ({"holdout_after": "shop=3"}, "use --holdout-groups"),
        ({"holdout_after": "date=30/06/2024"}, "a date such as 2024-06-30"),
        ({"holdout_after": "date=2024-02-30"}, "a date such as 2024-06-30"),
        ({"holdout_after": "date=2024-06-30+02:00"}, "a date such as 2024-06-30"),
        ({"holdout_after": "dates=2024-06-30"}, "Did you mean 'date'"),
        ({"holdout_after": "2024-06-30"}, "one column and its value"),
        ({"holdout_after": "stars=2"}, "names the target"),
        ({"holdout_after": "empty=2"}, "has no values"),
        ({"holdout_groups": "shop=20"}, "between 0 and 1"),
        ({"holdout_groups": "same=0.5"}, "only one value"),
        ({"holdout_groups": "shop=0.2", "holdout_after": JUNE}, "Give one of them"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(tmp_path, options, message):
    table = saved(tmp_path, ORDERS.assign(empty=np.nan, same="a"))
    with pytest.raises(ElorError, match=message):
        fitted(table, **options)
    assert list(tmp_path.iterdir()) == [table]


def test_held_out_rows_need_labels_and_a_level_of_their_own_is_named(tmp_path):
    with pytest.raises(ElorError, match="no row that is held out has a label"):
        fitted(saved(tmp_path, ORDERS.assign(stars=ORDERS.stars.mask(JULY))), holdout_after=JUNE)
    table = saved(tmp_path, ORDERS.assign(stars=ORDERS.stars.mask(JULY & (ORDERS.week == 1), 4)))
    with pytest.warns(ElorWarning) as caught:
        model = fitted(table, holdout_after=JUNE)
    assert any("no row of the level(s) 4 is left to train on" in str(w.message) for w in caught)
    assert "No training row had the level(s) 4" in elor("evaluate", model, table).stdout
