import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau
from sklearn import metrics as reference

from elor_dask import ElorError, ElorWarning, metrics


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_measures_match_scipy_and_scikit_learn(seed, lazy):
    random = np.random.default_rng(seed)
    true, weight = random.integers(0, 5, 200), random.integers(0, 4, 200)
    predicted = np.clip(true + random.integers(-2, 3, 200), 0, 4)
    proba = random.dirichlet(np.ones(5), 200)
    t, p, q = true.repeat(weight), predicted.repeat(weight), proba.repeat(weight, axis=0)
    by_level = [np.abs(t - p)[t == k].mean() for k in range(5)]
    expected = {
        "accuracy": reference.accuracy_score(t, p),
        "mae": reference.mean_absolute_error(t, p),
        "amae": np.mean(by_level),
        "mmae": max(by_level),
        "kendall_tau_b": kendalltau(t, p).statistic,
        "weighted_kappa": reference.cohen_kappa_score(t, p, weights="linear"),
        "quadratic_kappa": reference.cohen_kappa_score(t, p, weights="quadratic"),
        "log_loss": reference.log_loss(t, q),
        "rps": sum(np.mean((q[:, : k + 1].sum(axis=1) - (t <= k)) ** 2) for k in range(4)),
    }
    names = np.array(["none", "low", "mid", "high", "all"])
    true, predicted = names[true], names[predicted]
    if lazy:
        true, predicted = da.from_array(true, 70), da.from_array(predicted, 45)
        proba = da.from_array(proba, (60, 2))
    for name, value in expected.items():
        output = proba if name in ("rps", "log_loss") else predicted
        found = getattr(metrics, name)(true, output, levels=names, sample_weight=weight)
        assert type(found) is float
        assert found == pytest.approx(value), name


def test_a_level_absent_from_the_test_labels_keeps_its_place():
    assert metrics.mae([1, 2, 4], [1, 4, 4], levels=[1, 2, 3, 4]) == pytest.approx(2 / 3)
    assert metrics.amae([1, 2, 4], [1, 4, 4], levels=[1, 2, 3, 4]) == pytest.approx(2 / 3)
    assert metrics.rps([1], [[0, 0, 1]], levels=[1, 2, 3]) == 2
    with pytest.warns(ElorWarning, match="unevenly spaced"):
        metrics.mae([1, 2, 4], [1, 4, 4])
    with pytest.raises(ElorError, match="3 columns, but there are 2 levels"):
        metrics.rps([1, 3], [[1, 0, 0], [0, 0, 1]])


def test_the_scale_comes_from_numbers_or_an_ordered_categorical():
    assert metrics.mae([0, 10, 20], [20, 10, 20]) == pytest.approx(2 / 3)
    assert metrics.mae([3, 3], [3, 3]) == 0
    y = pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)
    assert metrics.mae(y, ["high", "high"]) == 1
    assert metrics.accuracy(["low", "high"], ["high", "high"]) == 0.5
    with pytest.raises(ElorError, match="no stated order"):
        metrics.mae(["low", "high"], ["high", "high"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.mae([1, 2], [1]), "one label for each"),
        (lambda: metrics.rps([1, 2], [1, 2]), "one row of probabilities"),
        (lambda: metrics.rps([1, 2], [[2, 1], [0, 1]]), "not a distribution"),
        (lambda: metrics.mae([1, 2], [1, 5], levels=[1, 2]), "label 5"),
        (lambda: metrics.mae([1, 2], [1, np.nan]), "missing at row 1"),
        (lambda: metrics.accuracy([1, 2], ["1", "2"]), "mix text and numbers"),
        (lambda: metrics.mae([1, 2], [1, 2], sample_weight=[0, 0]), "nothing to score"),
        (lambda: metrics.get_scorer("rps"), "neg_rps"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ElorError, match=message):
        call()
