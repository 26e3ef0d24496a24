"""Each method of the paper's experiment, and the selection of its settings."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from elor_dask import ELOR, OrdinalDiscriminant, OrdinalLogistic, OrdinalSVM, metrics
from elor_dask.experiments.paper.cell import prepare, run_cell
from elor_dask.experiments.paper.methods import FAMILIES, FAMILY_OF, METHODS
from elor_dask.experiments.paper.protocol import PRESETS, Protocol
from elor_dask.experiments.paper.published import PAPER_RANKS
from elor_dask.experiments.paper.splits import Split, stratified_folds
from elor_dask.experiments.paper.svm_comparators import frank_hall, ordinal_weights, platt
from tests.helpers import ordinal_data

X, RANKS = ordinal_data(n=200)
X = X * [1, 10, 100]
SPLIT = Split(0, 4, X[:80], RANKS[:80], X[80:], RANKS[80:])
SVM = {"gamma": 0.1, "C": 10.0}
KDA = {"gamma": 0.1, "u": 0.01}


def fitter(family, protocol=PRESETS["full"].protocol):
    return prepare(FAMILIES[family], SPLIT.X, SPLIT.ranks, SPLIT.X_test, protocol)[0]


def prediction(method, candidate, protocol=PRESETS["full"].protocol):
    family = FAMILIES[FAMILY_OF[method]]
    predictions = fitter(FAMILY_OF[method], protocol).final(candidate, method == family.learned)
    return predictions[family.methods.index(method)]


def test_every_method_of_the_paper_is_offered():
    assert sorted(METHODS) == sorted(FAMILY_OF)
    assert {*PAPER_RANKS["Table II"], *PAPER_RANKS["Table III"]} < set(METHODS)


def ensembles(names, base, candidate):
    rules = ("product", "mean", "simple", "learned")
    return [
        (name, candidate, ELOR(base, rule)) for name, rule in zip(names, rules, strict=True) if name
    ]


@pytest.mark.parametrize(
    ("method", "candidate", "estimator"),
    [
        *ensembles(("EPS", "EAS", "SS", "ELS"), OrdinalSVM(kernel="rbf", **SVM), SVM),
        *ensembles(
            ("EPK", "EAK", "SK", "ELK"),
            OrdinalDiscriminant(10.0, kernel="rbf", **KDA),
            KDA | {"C": 10.0},
        ),
        *ensembles(("EPL", "", "", "ELL"), OrdinalLogistic(0.1), {"C": 0.1}),
        ("ELA", {}, ELOR(OrdinalLogistic(formula="auto"))),
        ("SVOI", SVM, OrdinalSVM(kernel="rbf", decision="median", **SVM)),
        ("KDO", KDA, OrdinalDiscriminant(kernel="rbf", decision="median", **KDA)),
        ("POM", {}, OrdinalLogistic(np.inf, decision="median")),
    ],
)
def test_our_methods_are_the_public_estimators(method, candidate, estimator):
    model = make_pipeline(StandardScaler(), estimator).fit(SPLIT.X, SPLIT.ranks)
    found = prediction(method, candidate)
    assert found.proba == pytest.approx(model.predict_proba(SPLIT.X_test), abs=1e-5)
    assert found.ranks.tolist() == model.predict(SPLIT.X_test).tolist()


GRID = Protocol(gamma=(0.1, 1.0), svm_C=(1.0, 10.0), u=(0.1, 0.01), discriminant_C=(0.1, 10.0))


@pytest.mark.parametrize("family", ["discriminant", "discriminant ensemble"])
def test_shared_discriminant_fits_are_exact(family):
    shared = fitter(family)
    for candidate in FAMILIES[family].candidates(GRID):
        for tried, fitted in zip(
            shared.trial(candidate), shared.final(candidate, False), strict=True
        ):
            assert tried.proba == pytest.approx(fitted.proba, abs=1e-6)


@pytest.mark.parametrize("family", ["svm", "svm ensemble"])
def test_svm_trials_forget_their_start_and_are_near_the_exact_fit(family):
    shared, agreement = fitter(family), []
    for candidate in FAMILIES[family].candidates(GRID):
        tried = shared.trial(candidate)[0]
        assert tried.proba == pytest.approx(fitter(family).trial(candidate)[0].proba, abs=0.005)
        agreement.append(tried.ranks == shared.final(candidate, False)[0].ranks)
    assert np.mean(agreement) > 0.95


@pytest.mark.parametrize(
    ("method", "peer"), [("SVM1", SVC(**SVM)), ("SVMA", OneVsRestClassifier(SVC(**SVM)))]
)
def test_uncapped_machines_have_the_exact_kernel(method, peer):
    expected = make_pipeline(StandardScaler(), peer).fit(SPLIT.X, SPLIT.ranks).predict(SPLIT.X_test)
    assert prediction(method, SVM).ranks.tolist() == expected.tolist()


@pytest.fixture
def converged(monkeypatch):
    """libsvm stops early by default, and where depends on the rounding of its kernel."""
    monkeypatch.setattr("elor_dask.experiments.paper.svm_comparators.SVC", partial(SVC, tol=1e-8))


def literal_proba(positive, weights=None):
    scaler = StandardScaler().fit(SPLIT.X)
    known, new = scaler.transform(SPLIT.X), scaler.transform(SPLIT.X_test)
    machine = SVC(tol=1e-8, **SVM).fit(known, positive, weights)
    slope, intercept = platt(machine.decision_function(known), positive)
    return expit(slope * machine.decision_function(new) + intercept)


def test_svmpa_is_the_product_of_its_machines_spread_probabilities(converged):
    product = np.ones((120, 4))
    for k in range(4):
        own = literal_proba(SPLIT.ranks == k)[:, None]
        product *= np.where(np.arange(4) == k, own, (1 - own) / 3)
    expected = product / product.sum(axis=1, keepdims=True)
    assert prediction("SVMPA", SVM).proba == pytest.approx(expected, abs=1e-3)


def test_occw_is_a_weighted_machine_for_each_cut(converged):
    above = [literal_proba(SPLIT.ranks > k, ordinal_weights(SPLIT.ranks, k)) for k in range(3)]
    expected = frank_hall(np.column_stack(above)).proba
    assert prediction("OCCW", SVM).proba == pytest.approx(expected, abs=1e-3)


def test_the_cap_on_landmarks_binds_our_models_and_the_comparators():
    svms = fitter("one versus one", Protocol(landmarks=7))
    svms.trial(SVM)
    assert np.linalg.matrix_rank(svms.gram) == 7
    capped = OrdinalSVM(kernel="rbf", n_components=7, **SVM).fit(SPLIT.X, SPLIT.ranks)
    found = prediction("SVOI", SVM, Protocol(landmarks=7)).proba
    assert found == pytest.approx(capped.predict_proba(SPLIT.X_test), abs=1e-4)


@pytest.mark.parametrize("gap", [0.5, 50])
def test_platts_sigmoid_is_a_logistic_fit_to_softened_targets(gap):
    positive = np.arange(40) < 10
    scores = np.random.default_rng(0).normal(size=40) + gap * positive
    target = np.where(positive, 11 / 12, 1 / 32)
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], 40), np.append(target, 1 - target)
    )
    assert platt(scores, positive) == pytest.approx([peer.coef_[0, 0], *peer.intercept_], abs=1e-4)


def test_cuts_that_are_out_of_order_still_give_a_distribution():
    found = frank_hall(np.array([[0.9, 0.3], [0.2, 0.7]]))
    assert found.proba == pytest.approx(np.array([[0.1, 0.6, 0.3], [8 / 15, 0, 7 / 15]]))
    assert found.ranks.tolist() == [1, 0]


def test_ordinal_weights_grow_away_from_the_cut():
    assert ordinal_weights(np.arange(5), 1) == pytest.approx([4 / 3, 2 / 3, 0.5, 1, 1.5])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_method_learns_plain_levels(family):
    ranks = np.arange(90) % 3
    X = ranks[:, None] + np.random.default_rng(0).normal(0, 0.15, (90, 2))
    protocol = replace(PRESETS["quick"].protocol, gamma=(1.0,), rounds=(10,))
    result = run_cell(family, Split(0, 3, X[:60], ranks[:60], X[60:], ranks[60:]), protocol)
    assert result["methods"].keys() == set(FAMILIES[family].methods)
    assert min(found["accuracy"] for found in result["methods"].values()) >= 0.9
    assert result["failed_trials"] == 0
    assert result["cpu_seconds"] > 0


def test_a_cell_is_scikit_learns_nested_search_and_the_usual_measures():
    protocol = Protocol(gamma=(0.01, 0.1, 1.0), svm_C=(1.0, 10.0))
    found = run_cell("one versus one", SPLIT, protocol)["methods"]["SVM1"]
    search = GridSearchCV(
        make_pipeline(StandardScaler(), SVC()),
        [{"svc__gamma": [gamma], "svc__C": protocol.svm_C} for gamma in protocol.gamma],
        scoring="neg_mean_absolute_error",
        cv=PredefinedSplit(stratified_folds(SPLIT.ranks, 5, 0, 0)),
    ).fit(SPLIT.X, SPLIT.ranks)
    assert {f"svc__{name}": value for name, value in found["chosen"].items()} == search.best_params_
    true, predicted = SPLIT.test_ranks, search.predict(SPLIT.X_test)
    by_level = [np.abs(predicted[true == k] - k).mean() for k in range(4)]
    expected = {
        "accuracy": np.mean(true == predicted),
        "mae": np.abs(true - predicted).mean(),
        "amae": np.mean(by_level),
        "mmae": max(by_level),
        "kendall_tau_b": stats.kendalltau(true, predicted).statistic,
        "weighted_kappa": cohen_kappa_score(true, predicted, weights="linear"),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert "rps" not in found


def test_test_rows_have_no_say_in_the_settings():
    other = replace(SPLIT, X_test=SPLIT.X_test * 50 + 9, test_ranks=SPLIT.test_ranks[::-1])
    one, two = (run_cell("discriminant ensemble", s, GRID)["methods"] for s in (SPLIT, other))
    assert [found["chosen"] for found in one.values()] == [f["chosen"] for f in two.values()]
    assert one["EPK"]["mae"] < two["EPK"]["mae"]


def test_a_level_that_training_lacks_keeps_its_place_on_the_scale():
    kept = SPLIT.ranks != 1
    split = replace(SPLIT, X=SPLIT.X[kept], ranks=SPLIT.ranks[kept])
    found = run_cell("proportional odds", split, GRID)["methods"]["POM"]
    model = OrdinalLogistic(np.inf, decision="median").fit(split.X, split.ranks)
    proba = np.insert(model.predict_proba(split.X_test), 1, 0, axis=1)
    assert found["mae"] == pytest.approx(np.abs(model.predict(X[80:]) - RANKS[80:]).mean())
    assert found["rps"] == pytest.approx(metrics.rps(RANKS[80:], proba, levels=range(4)))


def test_failed_folds_are_counted_and_explained():
    ranks = (np.arange(80) == 0).astype(int)  # one fold leaves a single level to learn
    result = run_cell("discriminant", replace(SPLIT, ranks=ranks), GRID)
    assert (result["failed_trials"], result["trials"]) == (4, 20)
    assert "at gamma=0.1, u=0.1" in result["methods"]["KDO"]["error"]
    assert "only one class" in result["first_failure"]


def test_a_failure_of_the_learned_fusion_is_its_own(monkeypatch):
    def broken(*_):
        raise FloatingPointError("overflow")

    monkeypatch.setattr("elor_dask.fitting.fusion.learn_fusion", broken)
    found = run_cell("logistic ensemble", SPLIT, Protocol(logistic_C=(1.0,)))["methods"]
    assert found["ELL"] == {"error": "FloatingPointError at C=1: overflow"}
    assert found["EPL"]["mae"] < 1


def test_separated_levels_are_noted():
    split = replace(SPLIT, X=SPLIT.X + 1000 * SPLIT.ranks[:, None] * [1, 0, 0])
    assert "separated" in run_cell("proportional odds", split, GRID)["methods"]["POM"]["notes"][-1]
    assert run_cell("proportional odds", SPLIT, GRID)["methods"]["POM"]["notes"] == []
