"""An estimator's column arguments, on a store whose columns are encoded already."""

import pytest

from elor_dask import ELOR, ElorWarning, OrdinalLogistic, fit, ingest
from tests.formulas.survey import survey


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arguments")
    survey(200)[[*"agky"]].to_csv(folder / "table.csv", index=False)
    ingest(folder / "table.csv", folder / "data", target="y", reference={"g": "q"})
    return folder / "data"


@pytest.mark.parametrize(
    "given",
    [{"missing": "drop"}, {"reference": {"g": "r"}}, {"categorical": ["k"]}, {"max_categories": 2}],
    ids=str,
)
def test_an_argument_that_the_store_does_not_follow_draws_a_warning(given, store, tmp_path):
    with pytest.warns(ElorWarning, match=f"{next(iter(given))}=.* no effect.* to ingest"):
        fit(store, tmp_path / "model", ELOR(OrdinalLogistic(**given), "simple"))


@pytest.mark.filterwarnings("error::elor_dask.ElorWarning")
def test_arguments_that_it_follows_draw_none(store, tmp_path):
    model = OrdinalLogistic(reference={"g": "q"}, categorical=["g"], max_categories=3)
    assert "g=p" in fit(store, tmp_path / "model", model).encoded_features_
