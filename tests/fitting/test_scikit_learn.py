import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from elor_dask import ELOR, ElorError, OrdinalDiscriminant, OrdinalLogistic, OrdinalSVM, metrics
from tests.helpers import ordinal_data

NAMES = ["low", "medium", "high"]
UNORDERED_TEXT = {"check_classifiers_classes": "text labels need a stated order"}


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
@parametrize_with_checks(
    [
        OrdinalLogistic(),
        ELOR(),
        OrdinalSVM(),
        ELOR(OrdinalDiscriminant(kernel="rbf"), fusion="product"),
    ],
    expected_failed_checks=lambda _: UNORDERED_TEXT,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_scikit_learns_own_log_loss_is_right_for_text_labels():
    X, y = ordinal_data(levels=3)
    text, split = np.array(NAMES)[y], [(np.arange(400), np.arange(400, 600))]
    found = cross_val_score(ELOR(levels=NAMES), X, text, scoring="neg_log_loss", cv=split)
    proba = ELOR().fit(X[:400], y[:400]).predict_level_proba(X[400:])
    assert found[0] == pytest.approx(np.log(proba[np.arange(200), y[400:]]).mean())


def test_grid_search_over_a_pipeline_with_our_scorers():
    X, y = ordinal_data(levels=3)
    text = np.array(NAMES)[y]
    search = GridSearchCV(
        make_pipeline(StandardScaler(), ELOR(levels=NAMES, fusion="simple")),
        {"elor__estimator__C": [1e-6, 1.0]},
        scoring={name: metrics.get_scorer(name) for name in ("neg_rps", "neg_mae")},
        refit="neg_rps",
        cv=3,
        error_score="raise",
    ).fit(X, text)
    assert search.best_params_ == {"elor__estimator__C": 1.0}
    proba = search.best_estimator_[-1].predict_level_proba(StandardScaler().fit_transform(X))
    assert metrics.get_scorer("neg_rps")(search, X, text) == pytest.approx(-metrics.rps(y, proba))


def test_a_fitted_estimator_holds_none_of_its_rows():
    X, y = ordinal_data(20_000)
    pickled = pickle.dumps(ELOR().fit(X, y))
    assert len(pickled) < X.nbytes / 5
    held = [value for value in X[:, 0] if value.tobytes() in pickled]
    assert set(held) <= {X[:, 0].min(), X[:, 0].max()}


def test_columns_are_matched_by_name():
    X, y = ordinal_data()
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = ELOR().fit(frame, y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(model.predict_proba(frame[["c", "a", "b"]]), model.predict_proba(X))
    with pytest.raises(ElorError, match="'b'"):
        model.predict(frame[["c", "a"]])
