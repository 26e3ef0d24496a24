"""The members' joint covariance, and the tests that rest on it."""

import json
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import elor_dask
from elor_dask import ELOR, ElorError, OrdinalLogistic
from elor_dask.fitting import members
from elor_dask.inference import joint
from elor_dask.solvers import fusion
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
    for module in (joint, members):
        monkeypatch.setattr(module, "MOST_JOINT", 0)
    without = ELOR(fusion="simple").fit(*chunked(X, y, 5_000), groups=groups)
    assert found.n_passes_ == without.n_passes_
    with pytest.raises(ElorError, match="did not keep"):
        without.vcov()


@pytest.mark.parametrize(
    ("formula", "rare", "term", "more_passes"),
    [
        ("x + g", ("c", None), "g=c", 0),
        ("x + g * h", ("c", "v"), "g=c:h=v", 0),
        ("x + g * h", ("c", "u"), "g=c", 1),  # no column marks this cell
        (None, ("a", None), "g=b", 1),  # nor the reference
    ],
)
def test_rare_categories_and_cells_have_their_correlations(
    formula, rare, term, more_passes, sample_rows, monkeypatch
):
    random, n = np.random.default_rng(0), 30_000
    X = pd.DataFrame({"x": random.normal(size=n)})
    X = X.assign(g=random.choice([*"abc"], n), h=random.choice([*"uv"], n))
    y = np.digitize(X.x + random.logistic(size=n), [-1, 0, 1.5])
    inside = (X.g == rare[0]) & (X.h == (rare[1] or X.h))
    kept = ~inside | (inside.cumsum() <= 100)
    X, y, model = X[kept], y[kept], ELOR(OrdinalLogistic(formula=formula), "simple")
    expected = model.fit(X, y).wald_test(term).statistic
    sample_rows(2_000)
    monkeypatch.setattr(joint, "_SAMPLE_TIMES_ROWS", 0)
    monkeypatch.setattr(joint, "_FEWEST_ROWS", 1_500)
    X = dd.from_pandas(X, npartitions=3)
    np.testing.assert_allclose(model.fit(X, y).wald_test(term).statistic, expected, rtol=0.15)
    n_passes = model.n_passes_
    monkeypatch.setattr(joint, "MOST_JOINT", 0)
    assert n_passes == model.fit(X, y).n_passes_ + more_passes


def test_a_learned_fusions_clusters_take_no_pass(sample_rows, monkeypatch):
    """Each group has much of its noise and features in common."""
    random, groups = np.random.default_rng(0), np.arange(24_000) // 60
    draws = (random.normal(size=(400, 3))[groups] + random.normal(size=(24_000, 3))) / 2**0.5
    X, noise = draws[:, :2], special.logit(special.ndtr(draws[:, 2]))
    y = np.digitize(X[:, 0] + noise * np.exp(X[:, 1]), [-1, 0, 1])
    sample_rows(12_000)
    model = ELOR().fit(*chunked(X, y, 9_000), groups=groups)
    found = model.marginal_effects(X[:50]).se
    monkeypatch.setattr(members, "MOST_JOINT", 0)  # the members then sum their clusters apart
    summed = ELOR().fit(*chunked(X, y, 9_000), groups=groups)
    assert len(model._model.joint_covariance) > 16
    assert model.n_passes_ == summed.n_passes_ - 1
    np.testing.assert_allclose(found, summed.marginal_effects(X[:50]).se)
    pd.testing.assert_frame_equal(model.summary(), summed.summary())


def test_two_way_clusters_give_the_members_one_covariance_under_any_fusion():
    X, y = emptied_middle(1_600)
    groups = np.column_stack(np.divmod(np.arange(len(y)), 40))
    learned, simple = (ELOR(fusion=rule).fit(X, y, groups=groups) for rule in ("learned", "simple"))
    whole = learned._model.joint_covariance
    assert len(whole) > len(simple._model.joint_covariance)
    assert np.linalg.eigvalsh(whole)[0] > -1e-10
    pd.testing.assert_frame_equal(learned.wald_test(), simple.wald_test())


def test_a_blends_errors_are_those_of_refitting_with_other_counts(monkeypatch):
    """The infinitesimal jackknife. The fusion starts from the levels' shares, which vary too."""
    monkeypatch.setattr(fusion, "_RIDGES", ())
    X, y = np.repeat([-1.5, 0, 1.5], 4)[:, None], np.tile(np.arange(4), 3)
    counts = np.array([190, 70, 52, 21, 70, 97, 97, 70, 21, 52, 70, 190.0])

    def blend(counts):
        model = ELOR().fit(X, y, counts)
        model._fitted = replace(model._model, mixed_with=None)
        return model.level_proba_interval(X[::4])

    found = blend(counts)
    assert not ELOR().fit(X, y, counts)._model.record.of_kind("fallback")
    slopes = np.array([blend(counts + one).probability - found.probability for one in np.eye(12)])
    np.testing.assert_allclose(found.se, np.sqrt(counts @ slopes**2), rtol=0.01)


def test_an_offset_has_no_row_in_the_covariance(pupils):
    model = ELOR(OrdinalLogistic(formula="offset(noise / 9) + hours + area")).fit(pupils, pupils.y)
    np.testing.assert_allclose(np.sqrt(np.diag(model.vcov())), model.summary().se)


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


def test_group_effects_are_refused_by_their_name(pupils):
    model = ELOR(OrdinalLogistic(formula="y ~ hours + (1|school)"), fusion="simple").fit(pupils)
    with pytest.raises(ElorError, match=r"ensemble's group effects.*groups="):
        model.wald_test("hours")
