"""Everyday slips in what is given to `predict`."""

from pathlib import Path

import pandas as pd
import pytest

import elor_dask
from elor_dask import ElorError, ElorWarning, OrdinalLogistic

ROWS = pd.DataFrame({"x": range(60), "city": ["Newark", "New York"] * 30})


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)
    return OrdinalLogistic().fit(ROWS, [0, 1, 2] * 20)


def test_the_space_after_a_separator_is_not_in_a_folders_name(model):
    Path("in.csv").write_text("x, city, n\n1, Newark, 1\n2,Newark , 2\n3, New York, 1\n")
    elor_dask.predict(model, "in.csv", "out", partition_by=["city", "n"])
    found = {path.relative_to("out").as_posix() for path in Path("out").glob("*/*")}
    assert found == {"city=Newark/n=1", "city=Newark/n=2", "city=New%20York/n=1"}


def test_a_total_in_one_of_the_models_columns_warns(model):
    Path("in.csv").write_text("city,x\nNewark,1\nNewark,2\nTotal,3\n")
    with pytest.warns(ElorWarning) as caught:
        elor_dask.predict(model, "in.csv", "out.csv")
    assert any("row of totals" in str(warning.message) for warning in caught)


def test_a_store_named_like_another_file_warns(model):
    with pytest.warns(ElorWarning, match=r"zarr store.* not a \.json file"):
        elor_dask.predict(model, "rows.csv", "out.json")
    assert Path("out.json/zarr.json").exists()


@pytest.mark.parametrize(("name", "option"), [("predicted_low", "cov"), ("reason_1", "explain")])
def test_partitioning_by_an_unwritten_column_names_its_option(model, name, option):
    with pytest.raises(ElorError, match=f"have --{option}"):
        elor_dask.predict(model, "rows.csv", "out", partition_by=[name])
    ROWS.assign(**{name: "a"}).to_csv("own.csv", index=False)
    elor_dask.predict(model, "own.csv", "out", partition_by=[name])
    assert Path(f"out/{name}=a").is_dir()


def test_a_series_is_refused_with_cures_that_work(model):
    with pytest.raises(ElorError, match=r"iloc\[\[i\]\]"):
        model.predict(ROWS.iloc[5])
    assert model.predict(ROWS.iloc[5].to_dict()) == model.predict(ROWS.iloc[[5]])


def test_text_matches_both_forms_of_an_accent():
    frame = pd.DataFrame({"t": ["caf\u00e9 good", "tea bad"] * 50})
    fitted = OrdinalLogistic(formula="text(t)").fit(frame, [1, 0] * 50)
    proba = fitted.predict_proba(pd.DataFrame({"t": ["caf\u00e9", "cafe\u0301", "other"]}))[:, 1]
    assert proba[0] == proba[1] > proba[2]
