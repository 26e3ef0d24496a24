from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import elor_dask
from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic
from elor_dask.estimators.rows import observe
from elor_dask.inference import joint
from elor_dask.inference.effects import Effects
from tests.helpers import chunked, emptied_middle, ordinal_data, plain_store

COLUMNS = ["hours", "noise", "area"]


def by_differences(model, X, weights=None, step=1e-4):
    """(features, levels) mean slopes, from predictions alone."""
    moves = step * np.eye(X.shape[1])
    change = [model.predict_level_proba(X + m) - model.predict_level_proba(X - m) for m in moves]
    return np.average(change, axis=1, weights=weights) / (2 * step)


@pytest.mark.parametrize("kind", ["single", "sandwich", "cluster"])
def test_effects_curves_and_their_errors_match_r(kind, pupils, from_r):
    base = OrdinalLogistic(C=np.inf, reference={"area": "a"})
    data = pupils[COLUMNS], pupils.y, None, pupils.school if kind == "cluster" else None
    model = (base if kind == "single" else ELOR(base, fusion="simple")).fit(*data)
    effects, curve = model.marginal_effects(*data), model.effect_curves(*data, columns="area")
    expected = from_r["effects"][kind]
    assert effects.change.tolist() == ["slope"] * 8 + ["discrete"] * 8
    assert curve.value.tolist() == [*"aaaabbbbcccc"]
    np.testing.assert_allclose(effects.effect, expected["effects"]["value"], rtol=1e-4)
    np.testing.assert_allclose(effects.se, expected["effects"]["se"], rtol=1e-3)
    np.testing.assert_allclose(curve.probability, expected["curve"]["value"], rtol=1e-4)
    np.testing.assert_allclose(curve.se, expected["curve"]["se"], rtol=1e-3)


@pytest.mark.parametrize("seed", range(9))
def test_slopes_match_finite_differences_and_sum_to_zero(seed):
    random = np.random.default_rng(seed)
    X, y = ordinal_data(300, int(random.integers(1, 5)), int(random.integers(2, 7)), seed)
    link = ["logit", "probit", "cloglog", "loglog", "cauchit"][seed % 5]
    fusion = ["learned", "product", "mean", "simple"][seed % 4]
    base, weights = OrdinalLogistic(link=link), random.integers(0, 3, len(y))
    model = ELOR(base, fusion, min_gap=4 * (seed % 2)) if seed % 3 else base
    table = model.fit(X, y, weights).marginal_effects(X, y, weights)
    effects = table.effect.to_numpy().reshape(X.shape[1], -1)
    np.testing.assert_allclose(effects, by_differences(model, X, weights), atol=1e-6)
    np.testing.assert_allclose(effects.sum(axis=1), 0, atol=1e-9)
    assert (table.se > 0).all()


def test_categories_flags_and_curves_match_predictions_on_edited_rows(pupils):
    frame = pupils[COLUMNS].assign(
        hours=pupils.hours.mask(pupils.index % 7 == 0),
        area=pupils.area.mask(pupils.index % 9 == 0),
        urban=pupils.school > 30,
    )
    model = ELOR(OrdinalLogistic(reference={"area": "b"})).fit(frame, pupils.y)
    table = model.marginal_effects(frame, pupils.y)

    def mean_with(**values):
        return model.predict_level_proba(frame.assign(**values)).mean(axis=0)

    expected = {
        "area=a": mean_with(area="a") - mean_with(area="b"),
        "area=(missing)": mean_with(area=None) - mean_with(area="b"),
        "hours=(missing)": mean_with(hours=np.nan) - mean_with(hours=frame.hours.mean()),
        "urban": mean_with(urban=True) - mean_with(urban=False),
    }
    for feature, change in expected.items():
        np.testing.assert_allclose(table[table.feature == feature].effect, change, atol=1e-9)
    curves = model.effect_curves(frame, pupils.y, columns=["hours", "urban"])
    assert curves[curves.column == "urban"].value.unique().tolist() == ["False", "True"]
    for value, curve in curves[curves.column == "hours"].groupby("value"):
        np.testing.assert_allclose(curve.probability, mean_with(hours=value), atol=1e-9)


def test_counts_equal_repeated_rows(pupils):
    model, repeated = ELOR(fusion="product"), pupils.loc[pupils.index.repeat(pupils.weight)]
    counted = pupils[COLUMNS], pupils.y, pupils.weight
    expected = model.fit(repeated[COLUMNS], repeated.y).marginal_effects(
        repeated[COLUMNS], repeated.y
    )
    pd.testing.assert_frame_equal(
        model.fit(*counted).marginal_effects(*counted), expected, rtol=1e-3
    )


def test_units_do_not_matter():
    X, y = ordinal_data()
    stretched = X * [1e-6, 1, 1e5] + [0, 0, 1.7e9]
    model = ELOR(fusion="mean")
    plain = model.fit(X, y).marginal_effects(X, y)
    found = model.fit(stretched, y).marginal_effects(stretched, y)
    np.testing.assert_allclose(found[["effect_std", "z"]], plain[["effect_std", "z"]], rtol=1e-4)


@pytest.mark.parametrize("clustered", [False, True])
def test_blocks_and_a_sampled_covariance_agree_with_memory(clustered, client, treat_as_large):
    X, y = ordinal_data(30_000)
    order = np.argsort(y)
    X, y, groups = X[order], y[order], np.arange(len(y)) % 300 if clustered else None
    model = ELOR(fusion="product").fit(X, y, groups=groups)
    expected = model.marginal_effects(X, y, groups=groups)
    treat_as_large(15_000, 30_000)
    model._fitted = replace(model._fitted, joint_covariance=None)
    found = model.marginal_effects(*chunked(X, y, 9_000), groups=groups)
    np.testing.assert_allclose(found.effect, expected.effect, atol=1e-10)
    np.testing.assert_allclose(found.se, expected.se, rtol=0.05)


def test_errors_include_the_noise_of_a_fusion_learned_from_a_sample(sample_rows):
    """Other seeds learn from other samples of the same rows, which is all that then varies."""
    X, y = emptied_middle(8_000)  # on which the learned fusion is sure to be kept
    whole = ELOR().fit(X, y).marginal_effects(X, y)
    sample_rows(1_600)
    models = [ELOR(random_state=seed).fit(X, y) for seed in range(60)]
    spread = np.std([by_differences(model, X).ravel() for model in models], axis=0, ddof=1)
    added = np.sqrt(models[0].marginal_effects(X, y).se ** 2 - whole.se**2)
    # A standard deviation from 60 draws is itself uncertain by 9%.
    np.testing.assert_allclose(added, spread, rtol=0.45)


@pytest.mark.parametrize("clustered", [False, True])
def test_errors_follow_a_learned_fusion_as_it_makes_up_for_its_members(clustered):
    """Where the members differ, holding the fusion fixed gives errors that are far too large."""
    random = np.random.default_rng(0)
    X = random.normal(size=(2_000, 2))
    copies = np.arange(len(X)).repeat(1 + clustered)  # each row twice is no more information

    def fitted():
        latent = 2 * X[:, 0] + X[:, 1] ** 2 + np.exp(0.7 * X[:, 1]) * random.logistic(size=len(X))
        data = X[copies], np.digitize(latent, [0, 2])[copies], None, copies if clustered else None
        return ELOR().fit(*data), data

    runs = [fitted() for _ in range(60)]
    spread = np.std([by_differences(model, X).ravel() for model, _ in runs], axis=0, ddof=1)
    errors = np.mean([model.marginal_effects(*data).se for model, data in runs[:3]], axis=0)
    # A standard deviation from 60 draws is itself uncertain by 9%.
    np.testing.assert_allclose(errors, spread, rtol=0.3)


def test_averaging_over_a_sample_widens_the_errors_by_its_noise():
    X, y = ordinal_data(20_000)
    model = OrdinalLogistic().fit(X, y)
    whole, effects = (
        model.marginal_effects(X),
        Effects(observe(model._model, model._provenance, X, y, None), None),
    )
    sampled = effects.averages(over=effects.observed.sample(200))
    assert (abs(sampled.effect - whole.effect) > 3 * whole.se).any()
    assert (abs(sampled.effect - whole.effect) < 3 * sampled.se).all()


def test_lazy_frames_with_and_without_labels(pupils):
    lazy = dd.from_pandas(pupils, npartitions=3)
    lazy, kept = lazy[lazy.school > 5], pupils[pupils.school > 5]
    model = OrdinalLogistic().fit(kept[COLUMNS], kept.y)
    expected = model.marginal_effects(kept[COLUMNS])
    for labels in (None, lazy.y):
        pd.testing.assert_frame_equal(model.marginal_effects(lazy[COLUMNS[::-1]], labels), expected)


def test_a_large_ensemble_gives_errors_only_with_its_training_rows(pupils, monkeypatch):
    X, y, groups = pupils[COLUMNS], pupils.y, pupils.school
    expected = (
        ELOR(fusion="simple")
        .fit(X, y, pupils.weight, groups)
        .marginal_effects(X, None, pupils.weight)
    )
    monkeypatch.setattr(joint, "MOST_JOINT", 10)
    model = ELOR(fusion="simple").fit(X, y, pupils.weight, groups)
    pd.testing.assert_frame_equal(model.marginal_effects(X, y, pupils.weight, groups), expected)
    for data in [(X,), (X[:300], y[:300]), (X, y, None, groups), (X, y, pupils.weight)]:
        with pytest.warns(ElorWarning, match="only their training rows"):
            table = model.marginal_effects(*data)
        assert table.se.isna().all()
        assert table.effect.notna().all()


def test_held_out_rows_are_left_out_again(tmp_path):
    X, y = ordinal_data()
    model = elor_dask.fit(plain_store(tmp_path / "d", X=X, y=y), tmp_path / "m", holdout=0.3)
    assert (model.marginal_effects(X, y).se > 0).all()


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
@pytest.mark.parametrize("single", [False, True])
def test_an_empty_level_and_a_redundant_column_change_nothing_else(single):
    X, y = ordinal_data()

    def effects(X, levels):
        base = OrdinalLogistic(C=np.inf, levels=levels)
        return (base if single else ELOR(base, "product")).fit(X, y).marginal_effects(X, y)

    found, expected = effects(np.c_[X, X[:, 0]], [0, 1, 9, 2, 3]), effects(X, None)
    assert (found[found.level == 9].effect == 0).all()
    copy, rest = found[found.feature == "x3"], found[(found.feature != "x3") & (found.level != 9)]
    assert copy.se.isna().all()
    assert set(copy.note) == {"redundant"}
    np.testing.assert_allclose(rest[["effect", "se"]], expected[["effect", "se"]], rtol=1e-4)


def test_refusals():
    X, y = ordinal_data()
    model = OrdinalLogistic().fit(X, y)
    with pytest.raises(ElorError, match=r"'x0', 'x1', 'x2'.*'age'"):
        model.effect_curves(X, columns=["age"])
    with pytest.raises(ElorError, match="'x1' at row 5"):
        model.marginal_effects(np.where(X[5, 1] == X, np.nan, X))
    with pytest.raises(ElorError, match="no row has a label and a weight"):
        model.marginal_effects(X, y, np.zeros(len(y)))
