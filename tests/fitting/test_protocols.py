"""Scorers and arguments behave as those of scikit-learn do."""

import pickle
import re

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB

from elor_dask import ELOR, OrdinalLogistic, OrdinalSVM, metrics
from tests.helpers import ordinal_data

X, y = ordinal_data(300, levels=3)
WEIGHTS = np.where(y == 1, 6, 1)
# On the labels 0, 1 and 2, each of our scorers on the left is scikit-learn's on the right.
TWINS = {"neg_mae": "neg_mean_absolute_error", "neg_log_loss": "neg_log_loss"}


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def searched(model, scoring, **metadata):
    search = clone(GridSearchCV(model, {"C": [0.01, 1]}, scoring=scoring, refit=False, cv=2))
    results = search.set_params(error_score="raise").fit(X, y, **metadata).cv_results_
    return np.array([values for name, values in results.items() if name.startswith("mean_test")])


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_search_with_several_scorers_weights_them():
    ours = {name: metrics.get_scorer(name) for name in TWINS}
    found = searched(OrdinalLogistic(), ours, sample_weight=WEIGHTS)
    assert found == pytest.approx(searched(OrdinalLogistic(), TWINS, sample_weight=WEIGHTS))
    alone = searched(OrdinalLogistic(), ours["neg_mae"], sample_weight=WEIGHTS)
    assert alone[0] == pytest.approx(found[0])


@pytest.mark.parametrize("request_", [True, False, "scoring_weight"])
def test_routed_weights_reach_a_scorer_as_it_asks(routing, request_):
    model = OrdinalLogistic().set_fit_request(sample_weight=True)
    metadata = {"sample_weight": WEIGHTS}
    if isinstance(request_, str):
        metadata[request_] = 7 - WEIGHTS
    ours = {n: metrics.get_scorer(n).set_score_request(sample_weight=request_) for n in TWINS}
    theirs = {n: get_scorer(TWINS[n]).set_score_request(sample_weight=request_) for n in TWINS}
    expected = searched(model, theirs, **metadata)
    assert searched(model, ours, **metadata) == pytest.approx(expected)
    alone = pickle.loads(pickle.dumps(ours["neg_mae"]))
    assert searched(model, alone, **metadata)[0] == pytest.approx(expected[0])
    scores = cross_validate(model.set_params(C=1), X, y, scoring=alone, cv=2, params=metadata)
    assert scores["test_score"].mean() == pytest.approx(expected[0, 1])


def test_routed_weights_are_refused_until_a_scorer_says_whether_it_wants_them(routing):
    metrics.get_scorer("neg_rps").set_score_request(sample_weight=True)  # binds no other scorer
    model = OrdinalLogistic().set_fit_request(sample_weight=True)
    with pytest.raises(UnsetMetadataPassedError, match="set_score_request"):
        searched(model, metrics.get_scorer("neg_rps"), sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    "wrap",
    [lambda m: VotingClassifier([("one", m)]), lambda m: BaggingClassifier(m, 2, random_state=0)],
)
def test_levels_given_as_alphabetical_places_keep_their_order_in_a_wrapper_that_recodes(wrap):
    names = np.array(["low", "medium", "high"])
    found = wrap(OrdinalLogistic(levels=[1, 2, 0])).fit(X, names[y]).predict(X)
    assert (found == names[wrap(OrdinalLogistic()).fit(X, y).predict(X)]).all()


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda: ELOR(C=1), "ELOR(OrdinalLogistic(C=1))"),
        (lambda: ELOR(fusion="mean", kernel="rbf"), "ELOR(OrdinalLogistic(kernel='rbf'))"),
        (lambda: ELOR(u=0.1), "ELOR(OrdinalDiscriminant(u=0.1))"),
        (lambda: ELOR(OrdinalSVM(), C=2), "ELOR(OrdinalSVM(C=2))"),
        (lambda: ELOR(estimator__C=2), "ELOR(OrdinalLogistic(C=2))"),
        (lambda: ELOR().set_params(link="probit"), "estimator__link"),
        (lambda: ELOR(GaussianNB()).set_params(priors=None), "estimator__priors"),
        (lambda: GridSearchCV(ELOR(), {"C": [1]}).fit(X, y), "estimator__C"),
    ],
)
def test_a_base_models_argument_is_told_where_it_goes(call, cure):
    with pytest.raises(ValueError, match=re.escape(cure)) as refusal:
        call()
    assert isinstance(refusal.value, TypeError)


def test_an_argument_of_no_model_gets_the_usual_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        ELOR(colour=1)
    with pytest.raises(ValueError, match="Invalid parameter 'colour'"):
        ELOR().set_params(colour=1)


class WithExtra(OrdinalLogistic):
    def __init__(self, extra=1, C=None):
        super().__init__(C=C)
        self.extra = extra


def test_a_subclass_may_have_arguments_of_its_own():
    X, y = ordinal_data()
    expected = ELOR(OrdinalLogistic(C=0.1)).fit(X, y).coef_
    np.testing.assert_array_equal(ELOR(WithExtra(C=0.1)).fit(X, y).coef_, expected)
