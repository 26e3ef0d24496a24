"""Compare fitted or stored models."""

from collections.abc import Sequence
from itertools import pairwise
from os import PathLike
from typing import Any

import pandas as pd

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.estimators.base import OrdinalEstimator
from elor_dask.inference.comparison import ADVICE, advice, comparison
from elor_dask.inference.nesting import Fitted
from elor_dask.workflows.datasets import model_from


def compare(*models: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Criteria and likelihood-ratio tests for models of the same rows, as R's `anova` gives.

    Each model is a fitted `OrdinalLogistic` or the path of its store. They are sorted by their
    number of parameters, and each is tested against the one before. Where that test does not hold,
    the row has a `note` and no p-value, and a warning says what to use. One model alone is tested
    against the null model, R's `y ~ 1`.

    Columns: `model`, `n_params`, `loglik`, `aic`, `bic`, `statistic`, `df`, `p_value` and `note`.
    """
    if not models:
        raise ElorError("compare takes one model or more, as in compare(small, large).")
    fitted = named_models(models, names)
    table = comparison(fitted)
    untested: dict[str, list[str]] = {}
    for (small, large), note in zip(pairwise(table["model"]), table["note"][1:], strict=True):
        if note in ADVICE:
            cure = advice(note, fitted[small], fitted[large]) if small in fitted else ADVICE[note]
            untested.setdefault(cure, []).append(large)
    for cure, own in untested.items():
        warn(f"There is no likelihood-ratio test for {listing(own)}. {cure}")
    return table


def named_models(models: Sequence[Any], names: Sequence[str] | None) -> dict[str, Fitted]:
    """Unless `names` are given, a store goes by its path and an estimator by its place."""
    for model in models:
        if not isinstance(model, OrdinalEstimator | str | PathLike):
            raise ElorError(
                "Each model must be a fitted estimator of this package or the path of a store, "
                f"not a {type(model).__name__}. Pass them one by one, or a list as *models."
            )
    if names is None:
        names = [
            f"model {place}" if isinstance(model, OrdinalEstimator) else str(model)
            for place, model in enumerate(models, 1)
        ]
    names = [names] if isinstance(names, str) else list(map(str, names))
    if len(names) != len(models) or len(set(names)) < len(names):
        raise ElorError(
            f"The {len(models)} models need one name each, and no two the same, not "
            f"{listing(names)}."
        )
    loaded = zip(names, map(model_from, models), strict=True)
    return {name: Fitted(model, provenance.encoding) for name, (model, provenance) in loaded}
