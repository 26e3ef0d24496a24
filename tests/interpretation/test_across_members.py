"""The members' joint covariance, and the tests that rest on it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import elor_dask
from elor_dask import ELOR, ElorError, OrdinalLogistic
from elor_dask.inference import joint
from tests.helpers import chunked, emptied_middle, ordinal_data

FROM_R = json.loads(Path(__file__).with_name("profiles.json").read_text())
COLUMNS = ["hours", "noise", "area"]


@pytest.mark.parametrize("kind", ["sandwich", "cluster"])
def test_a_loaded_ensembles_covariance_and_test_match_r(kind, pupils, tmp_path):
    base = OrdinalLogistic(reference={"area": "a"})
    groups = pupils.school if kind == "cluster" else None
    ELOR(base).fit(pupils[COLUMNS], pupils.y, groups=groups).save(tmp_path / "m")
    model, expected = elor_dask.load(tmp_path / "m"), np.reshape(FROM_R["stacked"][kind], (22, 22))
    found, se = model.vcov(), np.sqrt(np.diag(expected))
    assert found.index.tolist() == list(model.summary()[["member", "term"]].itertuples(False))
    np.testing.assert_allclose(np.sqrt(np.diag(found)), se, rtol=0.01)
    np.testing.assert_allclose(found / np.outer(se, se), expected / np.outer(se, se), atol=1e-3)
    np.testing.assert_allclose(model.wald_test("hours").statistic, FROM_R["equal"][kind], rtol=0.01)
    assert model.wald_test().df.tolist() == [2, 2, 4]


def test_the_test_finds_the_term_whose_slopes_differ_however_it_is_coded():
    X, y = emptied_middle(1_000)
    frame = pd.DataFrame({"arm": np.where(X[:, 0], "t", [*"ab"] * 500), "z": X[:, 1]})
    first, second = (
        ELOR(OrdinalLogistic(reference={"arm": arm}), "simple").fit(frame, y) for arm in "at"
    )
    pd.testing.assert_frame_equal(first.wald_test(), second.wald_test(), rtol=1e-4)
    assert first.wald_test("arm").p_value.item() < 1e-10
    assert first.wald_test("arm=b").p_value.item() > 0.01
    zero = first.wald_test("z", hypothesis="zero").iloc[0]
    assert (zero.hypothesis, zero.df, zero.p_value < 1e-10) == ("zero", 2, True)


@pytest.mark.parametrize("clustered", [False, True])
def test_a_large_fit_takes_its_correlations_from_the_sample(clustered, sample_rows, monkeypatch):
    X, y = ordinal_data(12_000)
    groups = np.arange(len(y)) % 300 if clustered else None
    expected = ELOR(fusion="simple").fit(X, y, groups=groups)
    sample_rows(8_000)
    monkeypatch.setattr(joint, "_SAMPLE_TIMES_ROWS", 0)
    monkeypatch.setattr(joint, "_FEWEST_ROWS", 5_000)
    found = ELOR(fusion="simple").fit(*chunked(X, y, 5_000), groups=groups)
    np.testing.assert_allclose(
        found.wald_test().statistic, expected.wald_test().statistic, rtol=0.1
    )
    monkeypatch.setattr(joint, "_MOST_KEPT", 0)
    without = ELOR(fusion="simple").fit(*chunked(X, y, 5_000), groups=groups)
    assert found.n_passes_ == without.n_passes_ + clustered
    with pytest.raises(ElorError, match="did not keep"):
        without.vcov()


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
def test_an_empty_level_and_a_redundant_column_change_nothing_else():
    X, y = ordinal_data()
    found = ELOR(fusion="simple", levels=[0, 1, 9, 2, 3]).fit(np.c_[X, X[:, 0]], y)
    expected = ELOR(fusion="simple").fit(X, y)
    pd.testing.assert_frame_equal(found.wald_test()[:3], expected.wald_test(), rtol=1e-4)
    assert found.wald_test("x3").note.item() == "redundant"
    known = found.vcov().dropna(how="all").dropna(axis=1)
    np.testing.assert_allclose(known, expected.vcov(), rtol=1e-4, atol=1e-9)


def test_a_survey_designs_degrees_of_freedom_are_followed(pupils):
    X, design = pupils[COLUMNS], {"groups": pupils.school, "strata": pupils.school % 10}
    model = ELOR(fusion="simple").fit(X, pupils.y, **design)
    test, row = model.wald_test("hours").iloc[0], model.level_proba_interval(X[:1]).iloc[0]
    assert test.p_value == pytest.approx(stats.f.sf(test.statistic * 49 / 100, 2, 49))
    margin = special.logit(row.ci_high) - special.logit(row.probability)
    in_errors = margin * row.probability * (1 - row.probability) / row.se
    assert in_errors == pytest.approx(stats.t.ppf(0.975, 50))


def test_refusals():
    X, y = ordinal_data()
    with pytest.raises(ElorError, match="both members are the same"):
        ELOR().fit(X, y > 1).wald_test("x0")
    model = ELOR(fusion="simple").fit(X, y)
    with pytest.raises(ElorError, match="hypothesis must be"):
        model.wald_test("x0", hypothesis="same")
    with pytest.raises(ElorError, match="partial_fit"):
        model.partial_fit(X, y).vcov()
