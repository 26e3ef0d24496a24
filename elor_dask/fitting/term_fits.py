"""How much each term of a formula has learned, and how much it matters."""

import numpy as np

from elor_dask.core.stats import DataStats
from elor_dask.design.design import Design
from elor_dask.design.groups import GroupEffect
from elor_dask.design.varying import Nominal, feeds
from elor_dask.fitting.members import Members
from elor_dask.fitting.smooth_members import SmoothMembers
from elor_dask.model.record import TermFits
from elor_dask.model.schemes import Estimates, Scheme

_ROWS = 20_000


def term_fits(members: Members, stats: DataStats, scheme: Scheme) -> TermFits:
    objective, present = members.objective, stats.present
    design, edf = objective.datafit.design, members.edf
    coef = objective.on_columns(members.params)[:, : design.width]
    if edf is None:
        edf = np.tile(
            [float(objective.fitted[span].sum()) for span in design.spans], (len(coef), 1)
        )
    cuts = np.zeros((len(coef), members.params.shape[1] - len(objective.fitted)))
    unknown = np.full(len(present), np.nan)

    def on_whole_scale(values: np.ndarray, of_cuts: np.ndarray = cuts) -> Estimates:
        return scheme.on_whole_scale(Estimates(values, of_cuts, None), present, unknown)

    fits = TermFits(
        on_whole_scale(edf).coef, on_whole_scale(_importances(design, coef, stats)).coef
    )
    are_groups = [isinstance(term, GroupEffect) for term in design.terms]
    if isinstance(members, SmoothMembers) and any(are_groups):
        firsts = [span.start for span in objective.priors.strengths]
        sd = np.pad(members.strengths[:, firsts] ** -0.5, ((0, 0), (len(design.dense.terms), 0)))
        sd = np.where(are_groups, on_whole_scale(sd).coef, np.nan)
        fits = fits._replace(sd=sd)
    if members.errors is None:
        return fits
    coef_se, thresholds_se, _ = on_whole_scale(*np.hsplit(members.errors, [design.width]))
    coef_se[np.setdiff1d(np.arange(len(coef_se)), scheme.trained(present)[0])] = np.nan
    thresholds_se[np.isinf(thresholds_se)] = np.nan
    return fits._replace(coef_se=coef_se, thresholds_se=thresholds_se)


def _importances(design: Design, coef: np.ndarray, stats: DataStats) -> np.ndarray:
    """(members, terms): the standard deviation of what each term adds to the training scores."""
    if not len(stats.sample):  # an update has no sample of all the rows
        return np.full((len(coef), len(design.terms)), np.nan)
    sample, copies = stats.even_sample
    rows = slice(None, None, max(1, len(sample) // _ROWS))
    X, weights = sample.X[rows], (sample.weights * copies)[rows]
    weights, sizes = weights / weights.sum(), []
    for term, span in zip(design.terms, design.spans, strict=True):
        # A nominal term adds to each threshold instead, and its variances there are averaged.
        n_cuts = len(term.cuts) if isinstance(term, Nominal) else 0
        own = coef[:, span] * (feeds([term], n_cuts)[1:-1] if n_cuts else 1)
        added = Design(design.features, (term,)).scores(own, X)
        variances = np.square(added - (added @ weights)[:, None]) @ weights
        sizes.append(np.sqrt(variances.reshape(len(coef), -1).mean(axis=1)))
    return np.column_stack(sizes)
