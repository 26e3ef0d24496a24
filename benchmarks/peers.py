"""Other software's fits. Each gets its data in the form that suits it and stops by its own rule."""

import os
import shutil
import subprocess
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask_ml.linear_model
import numpy as np
from dask_ml.wrappers import Incremental
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier
from skordinal.classifiers import POM
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.contest import CORES, Fit, Method
from benchmarks.harness import scratch
from benchmarks.optimum import member_groups, multinomial_distance, threshold_distance

_MOST_ITERATIONS = 10_000


@contextmanager
def _convergence_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ConvergenceWarning)
        yield caught


def _level_proba(below):
    return np.diff(np.sort(below, axis=1), axis=1, prepend=0, append=1)


def _distance(coef, thresholds, groups, problem):
    return threshold_distance(problem.X, problem.ranks, coef, thresholds, groups)


def _proportional_odds(coef, thresholds, **facts):
    groups = np.arange(len(thresholds) + 1)[None]
    return Fit(
        partial(_distance, coef[None], thresholds[None], groups),
        lambda X: _level_proba(expit(thresholds - (X @ coef)[:, None])),
        **facts,
    )


def _pom(problem):
    with _convergence_warnings() as caught:
        model = POM(max_iter=_MOST_ITERATIONS).fit(problem.X64, problem.ranks)
    return _proportional_odds(
        model.coef_, model.thresholds_, converged=not caught, iterations=model.n_iter_
    )


def _pom_members(problem):
    groups = member_groups(problem.levels)
    with _convergence_warnings() as caught:
        models = [
            POM(max_iter=_MOST_ITERATIONS).fit(problem.X64, group[problem.ranks])
            for group in groups
        ]
    thresholds = [model.thresholds_ for model in models]
    thresholds[0], thresholds[-1] = [-np.inf, *thresholds[0]], [*thresholds[-1], np.inf]
    coef = np.array([model.coef_ for model in models])
    return Fit(
        partial(_distance, coef, np.array(thresholds), groups),
        converged=not caught,
        iterations=sum(model.n_iter_ for model in models),
    )


def has_clm():
    check = ["Rscript", "-e", "library(ordinal)"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode
    )


def _clm(problem):
    # Starting a cluster leaves the workers' limits in this process's environment.
    environment = os.environ | dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(CORES)
    )
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)
    with scratch() as folder:
        np.vstack([problem.ranks, problem.X64.T]).tofile(folder / "table")
        command = [
            "Rscript",
            Path(__file__).with_name("clm.R"),
            folder / "table",
            str(problem.rows),
        ]
        printed = subprocess.check_output(command, env=environment, text=True)
    seconds, thresholds, coef = np.split(np.array(printed.split(), float), [1, problem.levels])
    return _proportional_odds(coef, thresholds, seconds=seconds.item())


def _ordered_model(problem):
    model = OrderedModel(problem.ranks, problem.X64, distr="logit")
    with _convergence_warnings():  # it warns of the Hessian, whose numerical form it is spared
        fit = model.fit(method="lbfgs", maxiter=_MOST_ITERATIONS, disp=False, skip_hessian=True)
    return _proportional_odds(
        fit.params[: problem.features],
        model.transform_threshold_params(fit.params)[1:-1],
        converged=fit.mle_retvals["converged"],
        iterations=fit.mle_retvals["iterations"],
    )


def _multinomial(problem):
    with _convergence_warnings() as caught:
        model = LogisticRegression(max_iter=_MOST_ITERATIONS).fit(problem.X, problem.ranks)
    return Fit(
        lambda on: multinomial_distance(on.X, on.ranks, model.coef_, model.intercept_, model.C),
        model.predict_proba,
        converged=not caught and model.n_iter_.item() < _MOST_ITERATIONS,
        iterations=model.n_iter_.item(),
    )


def _lazy(problem):
    X, ranks = (da.from_zarr(problem.store, component=name) for name in "Xy")
    return X, ranks.rechunk(X.chunks[:1])


def _per_cut(problem):
    """It is binary only. The rows are kept on the workers in float64, with an intercept, and are
    standard already. It would otherwise convert, extend and scale them at each iteration."""
    X, ranks = _lazy(problem)
    X = da.hstack([X, da.ones_like(X[:, :1])]).rechunk((-(-problem.rows // CORES), -1))
    X, ranks = dask.persist(X.astype(float), ranks.rechunk(X.chunks[:1]))
    model = dask_ml.linear_model.LogisticRegression(
        solver="lbfgs",
        fit_intercept=False,
        max_iter=_MOST_ITERATIONS,
        solver_kwargs={"normalize": False},
    )
    with warnings.catch_warnings(action="ignore"):  # of its use of deprecated options
        coef = np.array([model.fit(X, ranks <= cut).coef_ for cut in range(problem.levels - 1)])
    return Fit(predict_proba=lambda X: _level_proba(expit(X @ coef[:, :-1].T + coef[:, -1])))


def _incremental(problem):
    """One pass, one level against all. Averaging suits a single pass better than the default."""
    descent = SGDClassifier(
        "log_loss", learning_rate="constant", eta0=0.01, average=True, random_state=0
    )
    model = Incremental(descent, random_state=0)
    model.fit(*_lazy(problem), classes=np.arange(problem.levels))
    return Fit(predict_proba=model.estimator_.predict_proba, passes=1)


SKORDINAL = Method("skordinal POM", _pom, "X64")
SKORDINAL_MEMBERS = Method("skordinal POM, five members", _pom_members, "X64")
CLM = Method("R ordinal::clm", _clm, "X64")
STATSMODELS = Method("statsmodels OrderedModel", _ordered_model, "X64")
MULTINOMIAL = Method("scikit-learn multinomial", _multinomial, "X")
PER_CUT = Method("dask-ml logistic, each cut", _per_cut)
INCREMENTAL = Method("dask-ml Incremental", _incremental)
