"""Conformal ranges, against a literal version and against their guarantee."""

import pickle
import warnings
from fractions import Fraction
from itertools import combinations_with_replacement
from math import ceil

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse, special
from sklearn.tree import DecisionTreeClassifier

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, load
from elor_dask.inference.ranges import COVERAGES, Calibration, Ranges, conformity
from tests.formulas.survey import survey, with_holes
from tests.helpers import chunked, emptied_middle, ordinal_data

X, y = ordinal_data(9000, levels=5)
TRAIN, HELD, NEW = slice(1000), slice(1000, 4000), slice(4000, None)
FITTED = pickle.dumps(ELOR().fit(X[TRAIN], y[TRAIN]))


@pytest.fixture
def model():
    return pickle.loads(FITTED)


def holds(ranges, labels):
    return (ranges[:, 0] <= labels) & (labels <= ranges[:, 1])


def stored(model):
    return model._provenance.calibration


def test_a_range_is_the_best_run_around_the_mode_at_its_price():
    proba = np.random.default_rng(0).dirichlet(np.full(6, 0.7), 300)
    runs = list(combinations_with_replacement(range(6), 2))
    for price in (0.02, 0.1, 0.25):
        cutoff = conformity(np.array([[price, 1 - price]]), False)[0, 0]
        calibration = Calibration(np.full((1, len(COVERAGES)), cutoff), np.array([1]), 1)
        for row, found in zip(proba, Ranges(calibration, 0).ranks(proba), strict=True):
            gains = {
                (a, b): (row[a : b + 1] - price).sum() for a, b in runs if a <= row.argmax() <= b
            }
            assert gains[tuple(found)] > max(gains.values()) - 1e-4


@pytest.mark.parametrize("n_rows", [9, 19, 99, 250])
def test_the_cut_off_lets_in_as_many_rows_as_the_theorem_asks(model, n_rows):
    rows = slice(1000, 1000 + n_rows)
    model.calibrate(X[rows], y[rows])
    sure = (model.predict(X[rows]) == y[rows]).sum()
    for coverage in ("0.7", "0.8", "0.9"):
        wanted = ceil(Fraction(coverage) * (n_rows + 1))
        assert holds(model.predict_interval(X[rows], float(coverage)), y[rows]).sum() == max(
            wanted, sure
        )


def test_leaving_each_row_out_gives_the_stated_coverage(model):
    """For exchangeable rows this average is the guarantee itself."""
    rows, covered = np.arange(1000, 1040), []
    for row in rows:
        model.calibrate(X[rows[rows != row]], y[rows[rows != row]])
        covered.append(holds(model.predict_interval(X[[row]], 0.8), y[row]))
    assert np.sum(covered) == 32


@pytest.mark.parametrize("by_level", [False, True])
def test_ranges_cover_and_grow_with_the_coverage(model, by_level):
    model.calibrate(X[HELD], y[HELD], by_level=by_level)
    each = {c: model.predict_interval(X[NEW], c) for c in (0.01, 0.3, 0.6, 0.683, 0.8, 0.9, 0.99)}
    ends = np.array(list(each.values()))
    assert (ends[..., 0] <= ends[..., 1]).all()
    assert (np.diff(ends[..., 0], axis=0) <= 0).all() and (np.diff(ends[..., 1], axis=0) >= 0).all()
    for coverage in (0.8, 0.9):
        covered = pd.Series(holds(each[coverage], y[NEW]))
        shares = covered.groupby(y[NEW] * by_level).mean()
        error = np.sqrt(coverage * (1 - coverage) * len(shares) * (1 / 3000 + 1 / 5000))
        assert np.abs(shares - coverage).max() < 3 * error


def test_a_wrong_model_and_two_peaks_still_cover():
    X, y = emptied_middle(9000)
    for estimator in (OrdinalLogistic(), ELOR(), ELOR(DecisionTreeClassifier(max_depth=7))):
        estimator.fit(X[TRAIN], y[TRAIN]).calibrate(X[HELD], y[HELD])
        assert 0.88 < holds(estimator.predict_interval(X[NEW]), y[NEW]).mean() < 0.93


def test_chunks_and_stores_change_nothing(model, client, tmp_path):
    weights = np.random.default_rng(0).uniform(0.5, 2, 3000)
    for options in ({}, {"by_level": True, "sample_weight": weights}):
        expected = stored(model.calibrate(X[HELD], y[HELD], **options))
        assert stored(model.calibrate(*chunked(X[HELD], y[HELD], 431), **options)) == expected
    lazy = model.predict_interval(chunked(X, y, 4000)[0])
    assert lazy.chunks == ((4000, 4000, 1000), (2,))
    np.testing.assert_array_equal(lazy.compute(), model.predict_interval(X))
    in_zarr = zarr.create_array(tmp_path / "X", data=X[HELD], chunks=(700, 2))
    assert stored(model.calibrate(in_zarr, y[HELD], **options)) == expected


def test_counts_stand_for_repeated_rows_and_other_weights_for_a_population(model):
    counts = np.random.default_rng(0).integers(0, 4, 3000)
    repeated = stored(model.calibrate(X[HELD].repeat(counts, axis=0), y[HELD].repeat(counts)))
    assert stored(model.calibrate(X[HELD], y[HELD], counts))["cutoffs"] == repeated["cutoffs"]
    plain = stored(model.calibrate(X[HELD], y[HELD]))
    assert stored(model.calibrate(X[HELD], y[HELD], np.full(3000, 1 / 3000))) == plain
    weights = np.where(y == 2, 8.5, 1)
    ranges = model.calibrate(X[HELD], y[HELD], weights[HELD]).predict_interval(X[NEW])
    assert np.average(holds(ranges, y[NEW]), weights=weights[NEW]) == pytest.approx(0.9, abs=0.025)
    sampled = OrdinalLogistic(weight_type="sampling").fit(X[TRAIN], y[TRAIN], weights[TRAIN])
    with pytest.raises(ElorError, match="needs 9 calibration rows"):
        sampled.calibrate(X[-8:], y[-8:], np.full(8, 1000)).predict_interval(X)


def test_frames_give_labels_and_a_store_keeps_the_calibration(tmp_path):
    frame, levels = with_holes(survey()), np.array(["low", "mid", "high", "top"], object)
    frame["y"] = levels[frame.y]
    train, held = frame[:800], frame[800:].assign(y=frame.y[800:].mask(frame.k[800:] == 1))
    model = OrdinalLogistic(formula="y ~ a + g * b", levels=list(levels)).fit(train).calibrate(held)
    assert stored(model)["n_rows"] == [held.y.count()]
    ranges = model.predict_interval(frame)
    assert ranges.shape == (len(frame), 2) and set(ranges.ravel()) == set(levels)
    assert model.predict_interval(frame[:0]).shape == (0, 2)
    model.save(tmp_path / "m")
    lazy = load(tmp_path / "m").predict_interval(dd.from_pandas(frame, npartitions=3))
    np.testing.assert_array_equal(lazy.compute(), ranges)


@pytest.mark.parametrize("again", ["fit", "partial_fit"])
def test_more_fitting_drops_the_calibration(model, again):
    with warnings.catch_warnings(record=True, action="always") as caught:
        getattr(model.calibrate(X[HELD], y[HELD]), again)(X[NEW], y[NEW])
    assert any("was dropped" in str(each.message) for each in caught) == (again == "partial_fit")
    with pytest.raises(ElorError, match=r"not calibrated.*elor calibrate"):
        model.predict_interval(X)


def test_the_training_rows_are_refused_in_any_order(model):
    before = stored(model.calibrate(X[HELD], y[HELD]))
    for rows in (TRAIN, np.random.default_rng(0).permutation(1000)):
        with pytest.raises(ElorError, match="rows that the model was fitted on"):
            model.calibrate(X[rows].astype(np.float32), y[rows])
    assert stored(model) == before
    frame = with_holes(survey())
    with pytest.warns(ElorWarning, match="Left out"):
        dropping = OrdinalLogistic(missing="drop").fit(frame[["a", "g"]], frame.y)
    with pytest.raises(ElorError, match="rows that the model was fitted on"):
        dropping.calibrate(frame[["a", "g"]], frame.y)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_all_the_rows_of_an_updated_model_or_a_stream_are_refused(first, tmp_path):
    model = getattr(OrdinalLogistic(levels=range(5)), first)(X[:900], y[:900])
    model.partial_fit(X[900:1200], y[900:1200]).save(tmp_path / "m")
    for own in (model, load(tmp_path / "m")):
        with pytest.raises(ElorError, match="rows that the model was fitted on"):
            own.calibrate(X[:1200], y[:1200])


def test_they_draw_a_warning_if_an_update_has_changed_their_codes():
    frame = pd.DataFrame({"a": X[:900, 0], "judge": [f"j{row // 30}" for row in range(900)]})
    frame.loc[::7, "judge"] = None
    model = OrdinalLogistic(formula="a + re(judge)").fit(frame[:600], y[:600])
    with pytest.warns(ElorWarning, match="exactly as many"):
        model.partial_fit(frame[600:], y[600:900]).calibrate(frame, y[:900])


def test_rows_that_only_resemble_the_training_rows_are_taken(model):
    alike = np.concatenate(
        [1000 + np.flatnonzero(y[1000:] == k)[:n] for k, n in enumerate(np.bincount(y[TRAIN]))]
    )
    with warnings.catch_warnings(action="error"):
        model.calibrate(X[alike], y[alike])
    wide = sparse.hstack([sparse.csr_array(X), sparse.eye_array(9000, 500)], "csr")
    model = OrdinalLogistic().fit(wide[TRAIN], y[TRAIN])
    with pytest.warns(ElorWarning, match="exactly as many"):
        model.calibrate(wide[TRAIN], y[TRAIN])
    ranges = model.calibrate(wide[HELD], y[HELD]).predict_interval(wide[NEW])
    assert holds(ranges, y[NEW]).mean() == pytest.approx(0.9, abs=0.025)


def test_too_few_rows_are_named(model):
    model.calibrate(X[-18:], y[-18:])
    with pytest.raises(ElorError, match=r"0\.95 needs 19 calibration rows.*there were 18"):
        model.predict_interval(X, 0.95)
    model.calibrate(X[HELD], np.where(y[HELD] == 4, np.nan, y[HELD]), by_level=True)
    with pytest.warns(ElorWarning, match="too few of 4, which every range therefore holds"):
        assert (model.predict_interval(X)[:, 1] == 4).all()


def test_bad_requests_are_refused(model):
    for arguments, options, message in [
        ((X,), {}, "needs the labels"),
        ((X, y + 1), {}, "label 5, which is not among the levels"),
        ((X, y, 0 * y), {}, "nothing to calibrate on"),
        ((X, y, -1.0 * y), {}, "not negative"),
        ((X * [1, np.inf, 1], y), {}, "infinity"),
        ((X, y), {"by_level": "no"}, "True or False"),
    ]:
        with pytest.raises(ElorError, match=message):
            model.calibrate(*arguments, **options)
    record = stored(model.calibrate(X[HELD], y[HELD]))
    for coverage in (0, 1, 90, "0.9", np.nan, True):
        with pytest.raises(ElorError, match="coverage must be a share"):
            model.predict_interval(X, coverage)
    for damage in ({"version": 2}, {"cutoffs": ["1 2"]}, {"cutoffs": None}):
        with pytest.raises(ElorError, match="damaged"):
            Calibration.from_json(record | damage, model._model)


def test_conformity_is_as_the_store_format_says():
    found = conformity(np.array([[0.2, 0.8], [1e-300, 1]]), by_level=True) - 71798
    log_odds = np.array([special.logit([0.2, 0.8]), [-40, 40]])
    np.testing.assert_array_equal(found, np.rint(2**14 * np.arcsinh(log_odds)))
