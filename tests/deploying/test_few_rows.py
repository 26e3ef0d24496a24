"""Dicts and one-row frames against the path that every other frame takes."""

import gc
import pickle
import warnings
from copy import copy
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from elor_dask import ElorError, OrdinalLogistic
from elor_dask.estimators import inputs
from elor_dask.tables.few_rows import few_rows
from tests.deploying.tables import (
    ADDITIVE,
    LEVELS,
    SPELLINGS,
    ensemble,
    from_file,
    new_rows,
    quietly,
    table,
)
from tests.helpers import ordinal_data

NULLS = [None, np.nan, pd.NA, pd.NaT]
NUMBERS = [0, 1, 7, -99, -99.0, 1.0, 7.0, 2.5, -0.0, np.int64(3), np.float32(0.1), np.float64(2)]
NUMBERS += [2**53 + 1, 2**70, 2.0**60, np.inf, True, np.False_, "1.5", "1,5", "12%", Decimal("1.1")]
DATES = [date(2023, 5, 1), datetime(2023, 5, 1, 13), datetime(1900, 1, 1), datetime(1, 1, 1)]
DATES += [
    datetime(2023, 5, 1, 23, tzinfo=timezone(timedelta(hours=-5))),
    np.datetime64("2023-05-01"),
]
DATES += [pd.Timestamp("2023-10-29 01:30", tz="UTC").tz_convert("Europe/Paris")]
DATES += [
    pd.Timestamp("1960-01-01 00:00:00.000000001"),
    "2023-05-01",
    "2023-05-01T13:05",
    "1/2/2023",
]
DATES += ["2023-05-01 13:00:01.25", "2023-05-01T13:00:00Z", "2023-02-30", "2023-05-01T13:00+02:00"]
ODD = {"when": DATES, "town": SPELLINGS, "plan": SPELLINGS, "judge": SPELLINGS}
ANY = [*NUMBERS, *DATES, "true", "No", "?", "", [1], b"Lyon"]


def outcome(function, X):
    """The result or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(X)
        except ElorError as error:
            result = str(error)
    return result, [(each.category, str(each.message), each.filename) for each in caught]


def drawn(random, usual):
    """A few rows, with odd cells in one column, and now and then odd keys."""

    def one_of(cells):
        return cells[random.integers(len(cells))]

    rows = [dict(one_of(usual)) for _ in range(one_of([1, 1, 1, 2, 3]))]
    name = one_of(list(rows[0]))
    for row in rows[: one_of([1, 3])]:
        row[name] = one_of(one_of([NULLS, ANY, *3 * [ODD.get(name, NUMBERS)]]))
    key = one_of([name.upper(), f"{name} ", "other", *20 * [name]])
    for row in rows[: one_of([1, 3])]:
        row[key] = row.pop(name) if random.random() < 0.5 else row[name]
    return rows


def forms(rows):
    yield rows
    if len(rows) == 1:
        yield rows[0]
        yield (frame := pd.DataFrame(rows))
        if all(isinstance(cell, str | float | int | None) for cell in rows[0].values()):
            yield frame.astype(dict.fromkeys(frame.columns[1::2], "category"))
        try:
            polars = pl.DataFrame(rows)
            polars.to_pandas()
        except Exception:  # it has no type for some cells
            return
        yield polars


@pytest.mark.parametrize("kind", ["linear", "additive", "error", "file"])
def test_answers_warnings_and_errors_are_those_of_any_frame(kind, tmp_path, monkeypatch):
    formula, missing = {"additive": ADDITIVE}.get(kind), "error" if kind == "error" else "impute"
    model = from_file(tmp_path) if kind == "file" else ensemble(formula, missing)
    usual = (table()[0].dropna() if kind == "error" else new_rows()).to_dict("records")
    usual = [row | {"when": str(row["when"])} if i % 3 else row for i, row in enumerate(usual)]
    random, encoder, fast = np.random.default_rng(0), inputs.RowEncoder.encode, []

    def counted(self, rows):
        fast.append((features := encoder(self, rows)) is not None)
        return features

    monkeypatch.setattr(inputs.RowEncoder, "encode", counted)
    for _ in range(60):
        for X in forms(drawn(random, usual)):
            monkeypatch.setattr(inputs, "few_rows", few_rows)
            before, found = sum(fast), outcome(model.predict_level_proba, X)
            if sum(fast) > before:  # otherwise it took the ordinary path already
                monkeypatch.setattr(inputs, "few_rows", lambda X: None)
                np.testing.assert_equal(found, outcome(model.predict_level_proba, X), repr(X))
    assert 0.15 < np.mean(fast) < 0.9


def test_plain_rows_never_take_the_ordinary_path(monkeypatch):
    model, frame = ensemble(ADDITIVE), new_rows(40)
    expected = quietly(model.predict_level_proba, frame)
    monkeypatch.delattr(inputs, "encode_frame")
    records, polars = frame.to_dict("records"), pl.from_pandas(frame)
    np.testing.assert_array_equal(quietly(model.predict_level_proba, records), expected)
    for row, record in enumerate(records):
        for X in (record, frame[row : row + 1], polars[row : row + 1]):
            found = quietly(model.predict_level_proba, X)
            np.testing.assert_allclose(found, expected[row : row + 1], rtol=1e-10)


def test_every_method_takes_dicts():
    model, (X, y) = copy(ensemble()), (each[:20] for each in table())
    quietly(model.calibrate, table(seed=1)[0].to_dict("records"), table(seed=1)[1])
    records = X.to_dict("records")
    methods = "predict predict_proba member_proba level_proba_interval predict_interval explain"
    for method in methods.split():
        for given, frame in [(records[0], X[:1]), (records, X), (X.to_dict("list"), X)]:
            found, expected = (quietly(getattr(model, method), each) for each in (given, frame))
            pd.testing.assert_series_equal(*(pd.Series(np.ravel(a)) for a in (found, expected)))
    for method in (model.score, model.surrogate_residuals):
        np.testing.assert_allclose(method(records, y), method(X, y))
    effects = (quietly(model.marginal_effects, each) for each in (records, X))
    pd.testing.assert_frame_equal(*effects)


def test_a_dict_of_columns_may_come_from_any_library():
    """A column that was taken for one cell would pass as an unseen label."""
    X, y = table()
    model, X = OrdinalLogistic(levels=LEVELS).fit(X[["town", "judge"]], y), X[["town", "judge"]][:5]
    arrow = pa.table(X)
    for columns in (
        X.to_dict(),
        X.to_dict("series"),
        pl.from_pandas(X).to_dict(),
        dict(zip(arrow.column_names, arrow.columns, strict=True)),
    ):
        np.testing.assert_array_equal(model.predict_proba(columns), model.predict_proba(X))
    with pytest.raises(ElorError, match="dict of columns cannot be read"):
        model.predict({"town": np.ones((2, 2)), "judge": ["j1", "j2"]})


def test_keys_are_matched_by_name_even_for_a_model_of_an_array():
    X, y = ordinal_data()
    model = OrdinalLogistic().fit(X, y)
    records = [{"x2": c, "x0": a, "x1": b} for a, b, c in X]
    for rows in (slice(1), slice(None)):
        np.testing.assert_allclose(model.predict_proba(records[rows]), model.predict_proba(X[rows]))
    with pytest.raises(ElorError, match="no column 'x0'"):
        model.predict({"a": 1, "b": 2, "c": 3})
    with pytest.raises(ElorError, match="'x1': the value is missing"):
        model.predict(records[0] | {"x1": None})
    with pytest.raises(ElorError, match="mixes dicts with a list"):
        model.predict([records[0], [1, 2, 3]])
    with pytest.raises(ElorError, match="differ in length"):
        model.predict({"x0": [1], "x1": [1, 2], "x2": [1]})
    with pytest.raises(ElorError, match="holds list"):
        model.predict({"x0": [[1], [1, 2]], "x1": 1, "x2": 1})


def test_what_is_remembered_goes_with_the_model():
    X, y = table(100)
    model, row = quietly(OrdinalLogistic().fit, X[["age"]], y == "low"), {"age": 30, "kids": 1}
    gc.collect()
    before = len(inputs._encoders)
    first = model.predict_proba(row)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(row), first)
    model.fit(X[["kids"]], y == "low")
    np.testing.assert_allclose(model.predict_proba(row), model.predict_proba(np.array([[1]])))
    del model
    gc.collect()
    assert len(inputs._encoders) == before
