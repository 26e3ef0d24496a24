"""An ensemble's joint covariance as users see it, and Wald tests of a term across its members.

K members look at only K - 1 boundaries of the scale, so one combination of their estimates is
nearly decided by the others: with three levels, the middle member is about the mean of the end
ones. Its variance is too small for a normal approximation. So a test leaves out, for each
coefficient, the direction of least variance.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from elor_dask.core.errors import ElorError, check_choice
from elor_dask.core.linalg import unit_diagonal
from elor_dask.inference.hypotheses import term_tests
from elor_dask.inference.joint import no_joint_of_smooths, why_no_joint
from elor_dask.inference.kinds import require_thresholds
from elor_dask.inference.summary import summarise
from elor_dask.model.model import Model, Predictor

_SINGULAR = 1e-12


def _of_members(predictor: Predictor) -> tuple[Model, np.ndarray]:
    """The model, and its (member, parameter, member, parameter) covariance."""
    if reason := why_no_joint(predictor):
        raise ElorError(reason)
    model = require_thresholds(predictor)
    if model.joint_covariance is None:  # its probabilities are all those of one model
        raise ElorError(no_joint_of_smooths(model))
    shape = len(model.trained.coef), model.design.width + 2
    size = shape[0] * shape[1]
    return model, model.joint_covariance[:size, :size].reshape(*shape, *shape)


def joint_table(predictor: Predictor) -> pd.DataFrame:
    """Of the rows of the ensemble's summary."""
    model, covariance = _of_members(predictor)
    rows, p = summarise(model), model.design.width
    # The thresholds that users see have the columns' origins added back.
    shown = np.eye(p + 2)
    shown[p:, :p] = model.design.origin
    finite = np.isfinite(np.hstack([model.trained.coef, model.trained.thresholds]))
    finite[:, len(model.design.names(model.feature_names)) : p] = False  # offsets have no row
    carry = linalg.block_diag(*(shown[own] for own in finite))
    covariance = carry @ covariance.reshape(finite.size, -1) @ carry.T
    unknown = rows["se"].isna().to_numpy()
    covariance[unknown[:, None] | unknown] = np.nan
    names = pd.MultiIndex.from_frame(rows[["member", "term"]])
    return pd.DataFrame(covariance, names, names)


def member_tests(
    predictor: Predictor,
    encoding: dict[str, Any] | None,
    term: str | Sequence[str] | None,
    hypothesis: str,
) -> pd.DataFrame:
    check_choice("hypothesis", hypothesis, ("equal", "zero"))
    model, covariance = _of_members(predictor)
    members = np.arange(len(covariance))
    contrasts = linalg.helmert(len(members), full=hypothesis == "zero")
    if len(contrasts) < 2:
        raise ElorError(
            "With two levels both members are the same model, so there is nothing to compare. "
            "hypothesis='zero' tests whether a term has any effect."
        )

    def principal(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The contrasts of these coefficients that are tested, and their covariance."""
        if not len(places):
            return np.empty(0), np.empty((0, 0))
        own = covariance[np.ix_(members, places, members, places)]
        # Where the members' mean covariance is the identity, a term's coding does not matter.
        within, scale = unit_diagonal(own[members, :, members].mean(axis=0))
        values, vectors = np.linalg.eigh(within)
        whiten = (vectors / np.sqrt(np.where(values > _SINGULAR, values, np.inf))).T / scale
        carry = np.kron(contrasts, whiten)
        variances, directions = np.linalg.eigh(carry @ own.reshape(carry.shape[1], -1) @ carry.T)
        variances[variances < _SINGULAR * variances[-1]] = 0
        estimate = directions.T @ carry @ model.trained.coef[:, places].ravel()
        return estimate[len(places) :], np.diag(variances[len(places) :])

    table = term_tests(model, encoding, term, principal)
    table.insert(1, "hypothesis", hypothesis)
    return table
