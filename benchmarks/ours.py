"""This package's fits and predictions, and the read that they are measured in."""

from functools import partial

import dask.array as da
import numpy as np

import elor_dask
from benchmarks.contest import Fit, Method
from benchmarks.optimum import member_groups, threshold_distance
from elor_dask import ELOR, OrdinalLogistic


def _described(model):
    def distance(problem):
        single = isinstance(model, OrdinalLogistic)
        groups = np.arange(problem.levels)[None] if single else member_groups(problem.levels)
        coef, thresholds = np.atleast_2d(model.coef_, model.thresholds_)
        return threshold_distance(problem.stored, problem.ranks, coef, thresholds, groups)

    return Fit(distance, model.predict_level_proba, model.converged_, model.n_passes_)


def _read(problem):
    da.from_zarr(problem.store, component="X").sum().compute()
    return Fit()


def _in_memory(make, problem):
    return _described(make().fit(problem.X, problem.ranks))


def store_to_store():
    """Two methods: the default fit, and a prediction with the model that it fitted last."""
    latest = {}

    def fit(problem):
        latest["model"] = elor_dask.fit(
            problem.store, problem.store.with_name("model.zarr"), _job=problem.job
        )
        return _described(latest["model"])

    def predict(problem):
        elor_dask.predict(
            latest["model"], problem.store, problem.store.with_name("proba.zarr"), _job=problem.job
        )
        return Fit()

    return Method("ELOR", fit), Method("predict", predict)


def _with_members(problem, **options):
    estimator = ELOR(OrdinalLogistic(**options))
    return _described(
        elor_dask.fit(
            problem.store, problem.store.with_name("other.zarr"), estimator, _job=problem.job
        )
    )


READ = Method("read", _read)
FIT, PREDICT = store_to_store()
NO_ERRORS = Method("ELOR, no standard errors", partial(_with_members, cov_type=None))
INCREMENTAL = Method("ELOR, incremental", partial(_with_members, solver="incremental"))
IN_MEMORY = Method("ELOR in memory", partial(_in_memory, ELOR), "X")
PAPER = Method("ELOR, product fusion", partial(_in_memory, partial(ELOR, fusion="product")), "X")
SINGLE = Method("OrdinalLogistic in memory", partial(_in_memory, OrdinalLogistic), "X")
