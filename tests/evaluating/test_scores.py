"""The baseline and the breakdown, against scikit-learn's dummy and a loop over pandas' groups."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss

import elor_dask
from elor_dask import (
    ElorError,
    ElorWarning,
    OrdinalLogistic,
    evaluate,
    ingest,
    metrics,
    write_report,
)
from elor_dask.execution import blocks
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from tests.evaluating.orders import FEATURES, JUNE, fitted, orders, rps_of, saved
from tests.helpers import elor, plain_store

ORDERS = orders().assign(copies=lambda frame: frame.week % 3 + frame.stars**2)
JULY = ORDERS["date"] >= "2024-07-01"


class Stages(Listener):
    def __init__(self):
        self.names = []

    def started(self, stage, n_tasks, n_rows):
        self.names.append(stage)


def assert_is_the_dummy(found, training, scored):
    """Rows count as often as their `copies`."""
    dummy = DummyClassifier().fit(training, training.stars, training.copies)
    y, weighted = scored.stars, {"sample_weight": scored.copies}
    proba, levels = dummy.predict_proba(scored), [1, 2, 3]
    assert found["rps"] == pytest.approx(metrics.rps(y, proba, levels=levels, **weighted))
    assert found["log_loss"] == pytest.approx(log_loss(y, proba, labels=levels, **weighted))
    assert found["accuracy"] == pytest.approx(dummy.score(scored, y, **weighted))


@pytest.mark.parametrize("class_weight", [None, {1: 5.0}])
def test_the_baseline_and_each_value_are_scored_as_their_rows_alone(
    tmp_path, class_weight, small_pieces
):
    frame = ORDERS.assign(week=ORDERS.week.mask(ORDERS.week == 3))
    table, stages = saved(tmp_path, frame), Stages()
    model = fitted(
        table, OrdinalLogistic(class_weight=class_weight), weight="copies", holdout_after=JUNE
    )
    result = evaluate(model, table, by="week", _job=Job(stages))
    assert stages.names.count("evaluate") == 1
    assert result["rps"] == pytest.approx(rps_of(model, frame[JULY], frame.copies[JULY]))
    assert_is_the_dummy(result["baseline"], frame[~JULY], frame[JULY])
    groups = frame[JULY].groupby("week", dropna=False)
    for found, (week, own) in zip(result["by"], groups, strict=True):
        assert found["value"] == (None if np.isnan(week) else f"{week:.0f}")
        assert found["n_rows"] == len(own)
        assert found["rps"] == pytest.approx(rps_of(model, own, own.copies))
        assert_is_the_dummy(found["baseline"], frame[~JULY], own)


def test_balanced_class_weights_do_not_even_out_the_shares(tmp_path):
    table = saved(tmp_path, ORDERS)
    result = evaluate(fitted(table, OrdinalLogistic(class_weight="balanced")), table)
    shares = ORDERS.stars.value_counts(normalize=True).sort_index()
    assert result["training_shares"] == pytest.approx(shares.tolist())


def test_balanced_class_weights_leave_the_shares_of_a_table_of_counts(tmp_path):
    """Each level has as many rows as any other."""
    table = tmp_path / "counts.csv"
    table.write_text("x,stars,n\n0,1,300\n0,2,90\n0,3,20\n1,1,400\n1,2,110\n1,3,80\n")
    model, estimator = tmp_path / "m.zarr", OrdinalLogistic(class_weight="balanced")
    elor_dask.fit(table, model, estimator, target="stars", weight="n")
    result = evaluate(model, table)
    assert result["training_shares"] == pytest.approx([0.7, 0.2, 0.1])
    assert result["loses_to_baseline"]


def test_a_model_that_loses_is_said_to(tmp_path):
    table = saved(tmp_path, ORDERS.assign(price=ORDERS.price.mask(JULY, -ORDERS.price)))
    model = fitted(table, holdout_after=JUNE)
    printed = elor("evaluate", model, table, "--by", "region").stdout
    result = json.loads(elor("evaluate", model, table, "--json").stdout)
    figures = [f"{own['rps']:.4f}" for own in (result, result["baseline"])]
    sentence = "The model loses to the training shares: its rps is {}, against {}.".format(*figures)
    assert result["loses_to_baseline"] and result["baseline"]["kendall_tau_b"] is None
    assert sentence in printed and "for 3 of the 3 values of 'region'" in printed
    assert ["rps", "lower", *figures] in [line.split() for line in printed.splitlines()]
    assert "The model beats" in elor("evaluate", model, table, "--rows", "train").stdout
    write_report(model, tmp_path / "report.html", table)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert sentence in page and "<td>{}</td><td>{}</td>".format(*figures) in page
    assert f"Scored {JULY.sum()} rows that were held out" in page


def test_a_store_is_broken_down_as_its_table_is(tmp_path):
    frame = ORDERS.assign(member=ORDERS.week > 6, date=ORDERS.date.dt.floor("D"))
    frame["region"] = frame.region.mask(frame.week == 1)
    table, store = saved(tmp_path, frame, "parquet"), tmp_path / "data.zarr"
    ingest(table, store, target="stars", max_categories=5, drop=["copies"])
    model = fitted(store)
    for column in ("region", "shop", "week", "date", "member"):
        found, expected = (
            pd.DataFrame(evaluate(model, d, by=column)["by"]) for d in (store, table)
        )
        assert found["n_rows"].tolist() == frame.groupby(column, dropna=False).size().tolist()
        pd.testing.assert_frame_equal(found[["value", "rps"]], expected[["value", "rps"]])
    with pytest.raises(ElorError, match=r"does not hold the column 'copies'.*Give the table"):
        evaluate(model, store, by="copies")


def test_a_category_that_the_store_never_learned_is_not_called_missing(tmp_path):
    table = saved(tmp_path, ORDERS.assign(region=ORDERS.region.mask(JULY, "east")))
    store = tmp_path / "data.zarr"
    with pytest.warns(ElorWarning, match="not seen in training"):
        ingest(table, store, target="stars", features=FEATURES, holdout_after=JUNE)
    with pytest.warns(ElorWarning, match="give the table itself"):
        assert evaluate(fitted(store), store, by="region")["by"][0]["value"] == "(not recorded)"
    with pytest.raises(ElorError, match="does not record what some rows have"):
        fitted(store, holdout_groups="region=0.3")


def test_too_many_values_are_refused_before_a_table_is_read_and_in_any_chunks(
    tmp_path, monkeypatch
):
    frame, stages = orders(1100).assign(order=np.arange(1100)), Stages()
    model = fitted(saved(tmp_path, ORDERS), features=["price"])
    with pytest.raises(ElorError, match="more than 1,000 distinct values"):
        evaluate(model, saved(tmp_path, frame), by="order", _job=Job(stages))
    assert stages.names == []
    arrays = {"X": frame[["price"]], "y": frame.stars, "order": frame.order}
    store = plain_store(tmp_path / "data", {"X": (400, 1)}, **arrays)
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 400)
    with pytest.raises(ElorError, match="more than 1,000 distinct values"):
        evaluate(model, store, by="order")
    with pytest.raises(ElorError, match=r"no column 'shops' \(given as --by\)"):
        evaluate(model, saved(tmp_path, ORDERS), by="shops")
