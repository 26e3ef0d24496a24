"""The boosting to beat. Each function fits X and y, and gives probabilities for the rows `new`."""

import lightgbm
import numpy as np
from interpret.glassbox import ExplainableBoostingClassifier


def fit_lightgbm(X, y, n_jobs=1):
    """Stopped after 30 rounds without gain on a tenth of the rows."""
    watched = np.random.default_rng(1).random(len(X)) < 0.1
    # A class that occurs only among the watched rows could not be scored.
    watched &= np.isin(y, y[~watched])
    model = lightgbm.LGBMClassifier(
        learning_rate=0.05, n_estimators=2000, n_jobs=n_jobs, verbose=-1
    )
    model.fit(
        X[~watched],
        y[~watched],
        eval_X=X[watched],
        eval_y=y[watched],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    return model


def _from_cuts(above):
    """Level probabilities from each cut's probability of being exceeded, put in order."""
    below = np.sort(1 - np.column_stack(above), axis=1)
    return np.diff(below, axis=1, prepend=0, append=1)


def multiclass(X, y, new):
    return fit_lightgbm(X, y).predict_proba(new)


def binary_at_each_cut(X, y, new):
    models = (fit_lightgbm(X, y > cut) for cut in range(y.max()))
    return _from_cuts([model.predict_proba(new)[:, 1] for model in models])


def ebm_at_each_cut(X, y, new):
    """InterpretML's explainable boosting machine, with one outer bag."""
    models = (
        ExplainableBoostingClassifier(outer_bags=1, n_jobs=1).fit(X, y > cut)
        for cut in range(y.max())
    )
    return _from_cuts([model.predict_proba(new)[:, 1] for model in models])
