"""Columns, targets, weights and held-out rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray

from elor_dask.core.errors import ElorError, ElorWarning
from elor_dask.core.hashing import Holdout
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.readers import delimited
from elor_dask.workflows.ingest import ingest
from tests.tables.helpers import RATING, assert_is_survey, one_column, stored, survey, write


def saved(tmp_path, frame, name="table.csv"):
    return write(tmp_path, frame.to_csv(index=False), name)


def targets(tmp_path, cells, **options):
    return stored(saved(tmp_path, pd.DataFrame({"x": 1.5, "y": cells})), target="y", **options)


def test_on_a_cluster(tmp_path, client, monkeypatch):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 50_000)
    frame = survey(4000)
    result = stored(saved(tmp_path, frame), **RATING)
    assert_is_survey(result, frame)
    opened = xarray.open_zarr(result.summary.data, consolidated=False)
    assert opened["X"].sel(feature="age").values.tolist() == frame["age"].tolist()
    assert set(result.arrays) == {"X", "y", "feature", "level"}


def test_the_encoding_is_a_stable_record(tmp_path):
    text = "n,c,b,d,w,y\n1,u,true,2024-01-31,1,5\n-9,v,false,2024-02-01,2,9\n"
    text += "3,v,true,,1,1\n4,z,true,,1,2\n"
    options = {"cuts": [4], "na": ["n=-9"], "weight": "w", "max_categories": 2}
    record = stored(write(tmp_path, text), target="y", **options).header["encoding"]
    plain = {"nullable": False, "missing_indicator": False, "na": []}
    gaps = {"nullable": True, "missing_indicator": True, "na": []}
    labels = {"reference": "v", "dummies": [], "pooled": ["u", "z"], "match_case": False}
    assert record == {
        "version": 1,
        "missing": "impute",
        "columns": [
            {"name": "n", "kind": "number", **gaps, "na": ["-9"]},
            {"name": "c", "kind": "category", **plain, **labels},
            {"name": "b", "kind": "boolean", **plain},
            {"name": "d", "kind": "date", **gaps},
        ],
        "target": {
            "column": "y",
            "levels": ["<= 4", "> 4"],
            "cuts": [4],
            "na": [],
            "weight": "w",
            "weight_type": "frequency",
            "weight_na": [],
            "group": None,
            "group_na": [],
        },
    }
    encoding = pickle.loads(pickle.dumps(Encoding.from_json(record)))
    assert json.loads(json.dumps(encoding.to_json(), allow_nan=False)) == record
    assert encoding.feature_names == ["n", "n=(missing)", "c=(other)", "b", "d", "d=(missing)"]
    assert encoding.nullable.tolist() == [True, False, False, False, True, False]
    with pytest.raises(ElorError, match="Upgrade"):
        Encoding.from_json({**record, "version": 3})


@pytest.mark.parametrize(
    ("cell", "dtype"), [("0.5", np.float32), ("0.1", np.float64), ("16777217", np.float64)]
)
def test_float32_only_when_nothing_is_lost(tmp_path, cell, dtype):
    X = one_column(tmp_path, ["1", "", cell]).arrays["X"]
    assert X.dtype == dtype
    assert float(X[2, 0]) == float(cell)


def test_references_and_pooling(tmp_path):
    cells = ["b"] * 4 + ["c"] * 3 + ["d"] * 2 + ["a", "e", ""]
    X = one_column(tmp_path, cells, max_categories=3).X
    assert X.sum().to_dict() == {"x=c": 3, "x=(other)": 4, "x=(missing)": 1}
    X = one_column(tmp_path, cells, max_categories=3, reference={"X": "E"}).X
    assert X.sum().to_dict() == {"x=b": 4, "x=(other)": 6, "x=(missing)": 1}


def test_numbers_as_categories_are_in_numeric_order(tmp_path):
    X = one_column(tmp_path, ["10", "9.0", "9", "2"], categorical="x").X
    assert X.to_dict("list") == {"x=9": [0, 1, 1, 0], "x=10": [1, 0, 0, 0]}


def test_spellings_of_one_category_are_merged_aloud(tmp_path):
    cells = ["b", "Aa", "Aa", "AA", "Aa."]
    with pytest.warns(ElorWarning, match=r"'AA', 'Aa', 'Aa\.' were taken as one.*--match-case"):
        assert one_column(tmp_path, cells).X.to_dict("list") == {"x=b": [1, 0, 0, 0, 0]}
    assert list(one_column(tmp_path, cells, match_case=True).X) == ["x=Aa", "x=Aa.", "x=b"]


def test_none_is_a_label_and_na_can_be_made_one(tmp_path):
    cells = ["EU", "None", "NA"]
    assert list(one_column(tmp_path, cells).X) == ["x=None", "x=(missing)"]
    assert list(one_column(tmp_path, cells, not_na=["NA"]).X) == ["x=NA", "x=None"]


@pytest.mark.parametrize("cells", [["-99", "1.5", "-99.00"], ["-99", "1,5", "-99,00"]])
def test_a_missing_code_matches_by_value(tmp_path, cells):
    X = one_column(tmp_path, cells, ";", na=[-99]).X
    np.testing.assert_array_equal(X, [[np.nan, 1], [1.5, 0], [np.nan, 1]])


def test_ids_empty_and_unnamed_columns_are_named(tmp_path):
    frame = survey()
    text = frame.assign(who=[f"P{i}" for i in range(60)], note=None).to_csv()
    with pytest.warns(ElorWarning) as caught:
        result = stored(write(tmp_path, text), **RATING)
    assert_is_survey(result, frame)
    left_out = [column.name for column in result.summary.columns if column.kind == "left out"]
    assert left_out == ["who", "note", "(column 1)"]
    assert all(any(name in str(w.message) for w in caught) for name in left_out)
    forced = stored(write(tmp_path, text), **RATING, features=["who"], categorical=["who"])
    assert forced.X.shape == (60, 59)


@pytest.mark.filterwarnings("error:Column 'c' has a category not seen")
def test_missing_policies(tmp_path):
    path = write(tmp_path, "a,c,y\n1,u,0\n,rare,1\n3,v,1\n4,,0\n")
    result = stored(path, target="y", missing="drop")
    assert list(result.X) == ["a", "c=v"]
    assert result.X.isna().any(axis=1).tolist() == [False, True, False, True]
    assert result.summary.left_out == {"a missing value": 2}
    assert result.header["drop_missing"]
    assert result.header["nullable"] == [0, 1]
    with pytest.raises(ElorError, match=r"line 3, column 'a': .*--missing impute"):
        stored(path, target="y", missing="error")


def test_text_labels_need_an_order(tmp_path):
    cells = ["None", "low", "HIGH ", "Do not know", ""]
    with pytest.raises(ElorError, match=r"'Do not know', 'HIGH', 'None', 'low'.*--levels"):
        targets(tmp_path, cells)
    levels = ["none", "low", "medium", "high"]
    with pytest.raises(ElorError, match=r"line 5, column 'y': 'Do not know' is not among"):
        targets(tmp_path, cells, levels=levels)
    with pytest.warns(ElorWarning, match=r"No row has the level.* 'medium'"):
        result = targets(tmp_path, cells, levels=levels, na=["do not know"])
    assert result.labels == ["none", "low", "high", None, None]
    assert result.summary.left_out == {"no label": 2}
    assert result.summary.level_counts == {"none": 1, "low": 1, "medium": 0, "high": 1}


def test_numeric_and_boolean_labels(tmp_path):
    result = targets(tmp_path, ["30", "0", "10.0", "20", "10", "."])
    assert result.arrays["level"].tolist() == [0, 10, 20, 30]
    assert result.labels == [30, 0, 10, 20, 10, None]
    assert targets(tmp_path, [1, 2, 3], levels=["3", "2", "1"]).arrays["y"].tolist() == [2, 1, 0]
    assert targets(tmp_path, [True, False]).arrays["y"].tolist() == [1, 0]
    assert targets(tmp_path, ["TRUE", "false"], levels=[True, False]).labels == [True, False]
    assert targets(tmp_path, ["NA", "A"], levels=["NA", "A"]).labels == ["NA", "A"]
    with pytest.raises(ElorError, match="'None' is not a number"):
        targets(tmp_path, ["1", "2", "None"])
    with pytest.raises(ElorError, match="only one class"):
        targets(tmp_path, [1, 1])


@pytest.mark.parametrize("cells", [np.arange(99) / 7, [f"id{i}" for i in range(99)]])
def test_a_measurement_or_id_as_target(tmp_path, cells):
    with pytest.raises(ElorError, match="--bins or --cuts"):
        targets(tmp_path, cells)


def test_a_large_file_with_such_a_target_is_refused_unread(tmp_path):
    rows = "".join(f"1,{i}.5\n" for i in range(1000)) * 1200
    with pytest.raises(ElorError, match="--bins or --cuts"):
        stored(write(tmp_path, f"x,y\n{rows}a ragged last line\n"), target="y")


def test_cuts_include_their_upper_end(tmp_path):
    result = targets(tmp_path, [-1, 0, 0.5, 15, 15.01, None], cuts=[0, 15])
    assert result.labels == ["<= 0", "<= 0", "(0, 15]", "(0, 15]", "> 15", None]
    assert targets(tmp_path, [1, 2], cuts=[1], levels=["ok", "late"]).labels == ["ok", "late"]


def test_bins_have_equal_frequency(tmp_path, small_pieces):
    values = np.random.default_rng(0).normal(size=100)
    assert (
        targets(tmp_path, values, bins=5).arrays["y"].tolist() == pd.qcut(values, 5).codes.tolist()
    )
    with pytest.warns(ElorWarning, match="--bins 4 gives 2 level"):
        assert targets(tmp_path, [0] * 8 + [1, 2], bins=4).summary.cuts == (0,)


def test_nothing_is_learned_from_held_out_rows(tmp_path, small_pieces):
    frame, options = survey(120), {"target": "income", "bins": 3, "holdout": 0.3, "seed": 7}
    held = Holdout.held_out(0.3, 7).mask(np.arange(120))
    first = stored(saved(tmp_path, frame), **options)
    frame.loc[held, ["income", "age", "region"]] = [9e9, np.nan, "Atlantis"]
    with pytest.warns(ElorWarning, match=f"not seen in training in {held.sum()} row.*'Atlantis'"):
        second = stored(saved(tmp_path, frame), **options)
    assert second.header["encoding"] == first.header["encoding"]
    assert (second.header["holdout"], second.header["seed"]) == (0.3, 7)
    assert second.summary.n_held_out == held.sum()
    pd.testing.assert_frame_equal(second.X[~held], first.X[~held])
    assert set(np.flatnonzero(second.X.isna().any())) <= set(second.header["nullable"])


@pytest.mark.filterwarnings("error:Column 'c' has a category not seen")
def test_a_count_table_is_encoded_like_its_rows(tmp_path):
    counts = pd.DataFrame({"c": list("aabcd"), "y": [1, 2, 3, 4, 5], "n": [1, 1, 5, 3, 0]})
    rows = counts.loc[counts.index.repeat(counts["n"]), ["c", "y"]]
    options = {"target": "y", "bins": 2, "max_categories": 2}
    weighted = stored(saved(tmp_path, counts), weight="n", **options)
    expanded = stored(saved(tmp_path, rows), **options)
    assert weighted.summary.cuts == expanded.summary.cuts == (3,)
    for result in (weighted, expanded):
        assert result.header["encoding"]["columns"][0]["pooled"] == ["a", "c"]
    assert weighted.arrays["weight"].tolist() == [1, 1, 5, 3, 0]
    assert weighted.summary.left_out == {"weight 0": 1}


def test_weights_and_groups(tmp_path):
    files = [write(tmp_path, f"x,w,g,y\n1,0.5,{g},0\n2,2,b,1\n", f"{g}.csv") for g in ("7", "7.0")]
    with pytest.warns(ElorWarning, match="--weight-type sampling"):
        result = stored(files, target="y", weight="w", group="g")
    assert list(result.X) == ["x"]
    assert pd.factorize(result.arrays["group"])[0].tolist() == [0, 1, 0, 1]
    assert result.arrays["group"].min() >= 0
    for row, message in [("-1,a", "'w': .* negative"), (",a", "'w': .* missing"), ("1,", "'g'")]:
        path = write(tmp_path, f"x,w,g,y\n1,1,a,0\n2,{row},1\n")
        with pytest.raises(ElorError, match=f"line 3, column {message}"):
            stored(path, target="y", weight="w", group="g")


def test_an_existing_store_outlives_a_failed_ingest(tmp_path):
    good, store = write(tmp_path, "x,y\n1,0\n2,1\n"), tmp_path / "data.zarr"
    ingest(good, store, target="y")
    with pytest.raises(ElorError, match="--overwrite"):
        ingest(good, store, target="y")
    with pytest.raises(ElorError, match="not an elor store"):
        ingest(good, good, target="y", overwrite=True)
    with pytest.raises(ElorError, match="not among the levels"):
        ingest(good, store, target="y", levels=[1, 2], overwrite=True)
    assert xarray.open_zarr(store, consolidated=False)["level"].values.tolist() == [0, 1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.zarr", "table.csv"]
