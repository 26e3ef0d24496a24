"""What follows from fitted smooth members: errors, degrees of freedom and leave-one-out scores."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.information import Information, Posterior
from elor_dask.core.losses import CumulativeLoss, Targets
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order
from elor_dask.design.crowding import crowded_variance
from elor_dask.design.datafit import DataFit
from elor_dask.design.priors import Priors
from elor_dask.design.smooth_objective import (
    Past,
    SmoothObjective,
    SplitBatch,
    curvature,
    derivatives,
    split_batches,
)
from elor_dask.fitting.covariance import cluster_meat
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members
from elor_dask.fitting.wide_errors import missed_covariance
from elor_dask.solvers.smoothing import SmoothSolution

_STORED_CELLS = 4_000_000  # of all members' covariances; a larger model keeps only its errors
_DRAWS = 256  # from the posterior, which give a row's leverage to about 9%
_MOST_LEVERAGE = 0.9


@dataclass(frozen=True, kw_only=True)
class SmoothMembers(Members):
    """`summary` is a `Past`, and `posteriors` are the inverses of its penalised curvature."""

    strengths: np.ndarray
    posteriors: list[Posterior]

    @property
    def n_effective(self) -> float:
        assert self.edf is not None
        return float(self.edf.sum(axis=1).max())

    def moved_by_ridge(self) -> np.ndarray:
        """(members, parametric coefficients): by over a quarter of their errors without it."""
        priors: Priors = self.objective.priors  # type: ignore[attr-defined]
        named = np.s_[:, : priors.n_dense]
        ridge, variances = (
            priors.ridge[named],
            np.array([p.variances for p in self.posteriors])[named],
        )
        # The shift is ridge x coefficient / information, and the error 1 / sqrt(information).
        known = np.maximum(1 - ridge * variances, 0)
        return np.square(ridge * self.params[named]) * variances > known / 16

    def left_out_scores(self, rows: Labelled, weights: np.ndarray) -> np.ndarray:
        """(members, rows): the scores that training rows would get had each been left out.

        One Newton step gives score + h g / (1 - h w), for a row's gradient g, curvature w and
        leverage h. `weights` says how much weight goes with each row. For bags, see `crowding`.
        """
        objective: Any = self.objective
        datafit, columns = objective.datafit, objective.on_columns(self.params)
        ranks, scaled, _ = datafit.weighting(replace(rows, weights=weights * objective.per_weight))
        held = list(split_batches(datafit, rows.X, Targets(ranks, scaled, scaled)))
        leverages = np.array([self._leverages(member, held) for member in range(len(columns))])
        scores = np.hstack(
            [batch.matrix.scores(columns[:, : datafit.design.width]) for batch in held]
        )
        slope = np.hstack(
            [derivatives(datafit, columns, b, Order.GRADIENT).on_scores for b in held]
        )
        bend = np.hstack([curvature(datafit, columns, batch).scores for batch in held])
        variances = np.array([posterior.rest for posterior in self.posteriors])
        crowd = np.hstack([crowded_variance(objective.priors, b.matrix, variances) for b in held])
        own = (leverages - crowd) * bend / (1 + crowd * bend)
        return scores + leverages * slope / (1 - np.minimum(own, _MOST_LEVERAGE))

    def _leverages(self, member: int, held: list[SplitBatch]) -> np.ndarray:
        """The variance of each row's score less the thresholds' mean, which is all that counts."""
        objective: Any = self.objective
        priors, posterior = objective.priors, self.posteriors[member]
        used = objective.datafit.loss.relabelling.used[member]
        # The coefficients of wide terms are taken to be independent, so their variances just add.
        narrow, kept = priors.narrow()
        wide = (priors.to_columns(posterior.rest) * ~priors.narrow_columns)[None, : -len(used)]
        total = np.concatenate([batch.matrix.squared().scores(wide)[0] for batch in held])
        matrices = [batch.matrix.only(priors.are_narrow) for batch in held]
        for noise in _unit_noise(int(kept.sum())):
            draws = narrow.to_columns(posterior.among(kept).spread(noise))
            coef, level = draws[:, : -len(used)], draws[:, -len(used) :] @ (used / used.sum())
            each = (np.square(m.scores(coef) - level[:, None]).sum(axis=0) for m in matrices)
            total += np.concatenate(list(each))
        return total


def _unit_noise(n_modes: int) -> list[np.ndarray]:
    """Batches of vectors whose outer products sum to the identity, or for many modes, nearly."""
    if n_modes <= _DRAWS:
        noise = np.eye(n_modes)
    else:
        signs = np.random.default_rng(0).integers(0, 2, (_DRAWS, n_modes), np.int8)
        noise = (2 * signs - 1).astype(np.float32) / _DRAWS**0.5
    return np.array_split(noise, -(-len(noise) // 16))


def smooth_members(
    objective: SmoothObjective,
    solution: SmoothSolution,
    data: TrainingData,
    cov_type: str | None,
    separated: np.ndarray | None = None,
    meat: Information | None = None,
) -> SmoothMembers:
    """A stream gives the `meat` of all its rows so far."""
    priors, params = objective.priors, solution.params
    precision, members = priors.precision(solution.strengths), range(len(params))
    information = objective.information(params, precision, solution.exact_diagonal)
    posteriors = list(objective.map(partial(priors.posterior, information), members, precision))
    index, middle = information.index, None
    if cov_type == "sandwich":
        own = objective.meat(params, index)
        meat = own + meat if meat else own
        middle = meat.block
    elif cov_type == "cluster":
        middle = _cluster_meat(objective, params, index, data)
    errors = covariance = None
    if cov_type:
        each = [
            _covariance(
                posteriors[m],
                None if middle is None else middle[m],
                precision[m],
                None if separated is None else separated[m],
            )
            for m in members
        ]
        if not all(priors.are_narrow):
            missed = missed_covariance(objective, params, precision, posteriors, data)
            edge = np.searchsorted(index, priors.unpenalised)
            for block, own in zip(each, missed, strict=True):
                block[np.ix_(edge, edge)] += own
        errors, covariance = _in_columns(objective, posteriors, each)
    edf = priors.free * (1 - precision * np.array([own.variances for own in posteriors]))
    spans = [*objective.datafit.design.dense.spans, *priors.modes]
    return SmoothMembers(
        replace(objective, held=[], map=map, one_pass=None, past=None),
        params,
        Past(params, -precision * params * priors.free, information),
        meat,
        covariance,
        errors=errors,
        edf=np.column_stack([edf[:, span].sum(axis=1) for span in spans]),
        strengths=solution.strengths,
        posteriors=posteriors,
    )


def _covariance(
    posterior: Posterior,
    meat: np.ndarray | None,
    precision: np.ndarray,
    separated: np.ndarray | None,
) -> np.ndarray:
    """Among the modes of the block: V, or with a meat, V (meat + penalty) V.

    The penalty's part allows for the bias of smoothing, as in mgcv's Bayesian intervals.
    """
    classical = posterior.root.T @ posterior.root
    if meat is None:
        return classical
    robust = classical @ (meat + np.diag(precision[posterior.index])) @ classical
    loose = np.flatnonzero([] if separated is None else separated)
    robust[loose, loose] = np.maximum(robust[loose, loose], classical[loose, loose])
    return robust


def _in_columns(
    objective: SmoothObjective, posteriors: list[Posterior], blocks: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The errors of the coefficients and the user's thresholds, and a covariance if it is small."""
    priors, index, design = objective.priors, posteriors[0].index, objective.datafit.design
    is_free = priors.to_columns(np.where(priors.free, 0, np.nan)) == 0
    variances, p = np.zeros(is_free.shape), priors.n_dense
    n_cuts = variances.shape[1] - design.width
    # Each threshold as the user sees it, from the parametric coefficients and the centred ones.
    moved = np.hstack([np.tile(design.origin[:p], (n_cuts, 1)), np.eye(n_cuts)])
    edge = np.searchsorted(index, priors.unpenalised)
    for own, posterior, block in zip(variances, posteriors, blocks, strict=True):
        own[:p] = np.diagonal(block)[:p]
        own[-n_cuts:] = ((moved @ block[np.ix_(edge, edge)]) * moved).sum(axis=1)
        for term, modes, columns in zip(priors.terms, priors.modes, priors.columns, strict=True):
            own[columns] = (
                posterior.rest[modes]
                if term.basis is None
                else np.square(term.basis) @ posterior.rest[modes]
            )
            if term.basis is not None:
                place = slice(*np.searchsorted(index, [modes.start, modes.stop]))
                basis = term.basis[:, index[place] - modes.start]
                own[columns] += ((basis @ block[place, place]) * basis).sum(axis=1)
    errors = np.where(is_free, np.sqrt(np.abs(variances)), np.nan)
    if variances.size * variances.shape[1] > _STORED_CELLS or np.isnan(variances).any():
        return errors, None
    covariance = np.empty((*variances.shape, variances.shape[1]))
    for member, (posterior, block) in enumerate(zip(posteriors, blocks, strict=True)):
        whole = posterior.dense()
        whole[np.ix_(index, index)] = block
        covariance[member] = priors.to_columns(priors.to_columns(whole).T)
    covariance[~(is_free[:, None] & is_free[..., None])] = np.nan
    return errors, covariance


def _cluster_meat(
    objective: SmoothObjective, params: np.ndarray, index: np.ndarray, data: TrainingData
) -> np.ndarray:
    datafit = replace(objective.datafit, compile=False)
    gradients = partial(_row_gradients, datafit, objective.priors, params, index)
    meat = cluster_meat(gradients, datafit.weighting, (len(params), len(index)), data)
    return meat * objective.per_weight**2


def _row_gradients(
    datafit: DataFit, priors: Priors, params: np.ndarray, index: np.ndarray, rows: Labelled
) -> np.ndarray:
    """(rows, members, modes of the block): each row's own unweighted gradient."""
    assert isinstance(datafit.loss, CumulativeLoss)
    matrix: Any = datafit.design.matrix(rows.X)
    coef, thresholds = np.hsplit(priors.to_columns(params), [datafit.design.width])
    ranks = datafit.weighting(rows).ranks
    on_scores, on_cuts = datafit.loss.row_gradients(matrix.scores(coef), thresholds, ranks)
    columns = [matrix.columns]
    for term, modes, block in zip(priors.terms, priors.modes, matrix.blocks, strict=True):
        if len(kept := index[(index >= modes.start) & (index < modes.stop)] - modes.start):
            columns.append(block.scores(np.asarray(term.basis).T[kept]).T)
    on_modes = on_scores.T[..., None] * np.hstack(columns)[:, None]
    return np.concatenate([on_modes, on_cuts.transpose(2, 0, 1)], axis=2)
