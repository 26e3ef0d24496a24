import dask.array as da
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from elor_dask import ELOR, ElorError, ElorWarning, metrics
from tests.helpers import chunked, ordinal_data


def literal_simple_rule(make, X, y):
    own = [make().fit(X, np.sign(y - k)).predict_proba(X)[:, min(k, 1)] for k in range(4)]
    return np.transpose(own / np.sum(own, axis=0))


@pytest.mark.parametrize("make", [LogisticRegression, GaussianNB], ids=["gathered", "streamed"])
def test_members_on_a_cluster_equal_classifiers_fitted_by_hand(make, small_sample, client):
    X, y = ordinal_data(5000)
    model = ELOR(make(), fusion="simple").fit(*chunked(X, y, 1300))
    assert len(model.estimators_) == 4
    np.testing.assert_allclose(model.predict_proba(X), literal_simple_rule(make, X, y), atol=1e-5)


def test_learned_fusion_is_not_fooled_by_members_that_memorise():
    X, y = ordinal_data(3000)
    model = ELOR(DecisionTreeClassifier()).fit(X[:1000], y[:1000])
    assert metrics.log_loss(y[1000:], model.predict_proba(X[1000:])) < np.log(4)


def test_a_streamed_classifier_warns_of_sorted_rows(small_sample):
    X, y = ordinal_data(4000)
    order = np.argsort(y)
    with pytest.warns(ElorWarning, match="sorted by label"):
        ELOR(GaussianNB(), fusion="mean").fit(*chunked(X[order], y[order], 1000))


def test_data_too_large_for_a_classifier_without_partial_fit(client):
    X, y = da.zeros((2_000_000, 50), chunks=(100_000, -1)), da.arange(2_000_000) % 3
    with pytest.raises(ElorError, match=r"no partial_fit.*2\.98 GiB.*a task has 0\.9"):
        ELOR(LogisticRegression()).fit(X, y)


def test_what_a_foreign_classifier_cannot_do(tmp_path):
    X, y = ordinal_data()
    with pytest.raises(ElorError, match="predict_proba"):
        ELOR(LinearSVC()).fit(X, y)
    with pytest.raises(ElorError, match="takes no sample_weight"):
        ELOR(KNeighborsClassifier()).fit(X, y, np.ones(len(y)))
    with pytest.raises(ElorError, match="pickle"):
        ELOR(GaussianNB()).fit(X, y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
