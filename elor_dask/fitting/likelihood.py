"""One model's likelihood, from what its fit has already computed. It takes no pass."""

import numpy as np

from elor_dask.core.linalg import solve
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import Weighting
from elor_dask.design.groups import GroupEffect
from elor_dask.design.penalty import Quadratic
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members
from elor_dask.fitting.separation import SUSPECT_STRENGTH
from elor_dask.model.record import Likelihood
from elor_dask.model.settings import Settings


def likelihood_of(settings: Settings, members: Members, data: TrainingData) -> Likelihood | None:
    stats = data.stats
    if not (settings.single and settings.has_errors) or not stats.fingerprint:
        return None
    if members.loglik is None or not np.isfinite(members.loglik):
        return None
    return Likelihood(
        members.loglik,
        _n_params(settings, members) + int(stats.present.sum()) - 1,
        f"{stats.fingerprint.digest:016x}",
        stats.fingerprint.marks.tolist(),
        reweighted=_is_reweighted(members.objective.datafit.weighting, stats),
        clustered=data.rows.grouped,
    )


def _n_params(settings: Settings, members: Members) -> float:
    """Without the thresholds. A penalised coefficient counts for less than 1."""
    objective = members.objective
    if members.edf is not None:
        # A group effect is integrated out, and leaves one parameter: its standard deviation.
        terms = objective.datafit.design.terms
        edf = np.where([isinstance(term, GroupEffect) for term in terms], 1, members.edf[0])
        # The solver's least ridge takes a trifle off each unpenalised coefficient.
        is_whole = np.abs(edf - edf.round()) < 0.01
        return float(np.where(is_whole, edf.round(), edf).sum())
    fitted = objective.fitted
    if settings.l1_ratio:
        return float((members.params[0, : len(fitted)] != 0)[fitted].sum())
    is_plain = settings.C is None and objective.penalty.strength.max() <= SUSPECT_STRENGTH
    if is_plain or settings.C == np.inf or not isinstance(members.summary, Quadratic):
        return float(fitted.sum())
    free = np.ix_(objective.free[0], objective.free[0])
    shrunk = solve(members.summary.matrix[0][free], objective.quadratic.matrix[0][free])
    return float(fitted.sum() - np.trace(shrunk))


def _is_reweighted(weighting: Weighting, stats: DataStats) -> bool:
    """Whether the rows' weights in the loss are anything but counts."""
    factors = weighting.factors[stats.present]
    if weighting.sampling:  # then only weights of 1 are
        each = np.array([stats.totals, stats.squares])[:, stats.present] * [factors, factors**2]
        return not np.allclose(each, stats.counts[stats.present], rtol=1e-9, atol=0)
    return not np.allclose(factors, 1, rtol=1e-9, atol=0) or bool((stats.sample.weights % 1).any())
