"""Fit one model with nominal or scale terms, by the driver of all other parametric models."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sums import Order
from elor_dask.design.design import Design
from elor_dask.design.objective import Objective
from elor_dask.design.offset import Offset
from elor_dask.design.varying import LOG_SCALE, SCORE, Scale, Varying, feeds, inverse_scale
from elor_dask.design.varying_fit import VaryingFit
from elor_dask.fitting.columns import gram
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.formula_parts import FormulaParts, factor_values
from elor_dask.fitting.members import Members, Newton, fit_checked
from elor_dask.fitting.notes import Names, redundancy_note
from elor_dask.fitting.parametric import ColumnData, as_linear, with_offsets
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.varying_objective import VaryingObjective
from elor_dask.formula.syntax import Formula
from elor_dask.formula.terms import TermMaker
from elor_dask.formula.types import bound
from elor_dask.formula.varying import varying_specs
from elor_dask.model.record import UNCENTRED, Note
from elor_dask.model.schemes import cut_names

_NO_ROOM = 1e-6  # between two thresholds
_LARGEST_LOG_SCALE = 100  # of the mean row; variances hold exp of twice that
_FLAT = 0.01  # between a row's outer thresholds, in its own scale
_LOOSE_UNIT = 0.25  # the error of the log scale at 0 that takes a z of 1.96 down to 1.76


@dataclass(frozen=True)
class VaryingParts(FormulaParts):
    @classmethod
    def around(cls, linear: Parts, text: str) -> "VaryingParts":
        settings = linear.settings
        solver = VaryingNewton(
            settings.tol, settings.max_passes, settings.standardize, settings.seed
        )
        return cls(settings, [], linear.relabelling, linear.loss, linear.strength, solver)

    def design(self, data: TrainingData) -> Design:
        stats, variables = data.stats, data.rows.layout.variables_or_numbers
        texts = {"formula": str(self.settings.formula), **self.settings.varying}
        products = {name: bound(Formula.parse(text), variables) for name, text in texts.items()}
        values = factor_values([product for own in products.values() for product in own], data)
        maker = TermMaker(variables, stats, self.settings.standardize, values)
        specs = varying_specs(maker, products, cut_names(data.levels[stats.present]))
        design = Design.learn(specs, stats)
        # Centring the scale columns multiplies all else by a constant, which an offset forbids.
        has_offset = any(isinstance(term, Offset) for term in design.terms)
        return _uncentred(design, Scale) if has_offset else design


@dataclass(frozen=True)
class VaryingNewton(Newton):
    standardize: bool
    seed: int

    def fit(
        self, objective: Objective, data: TrainingData, names: Names, cov_type: str | None
    ) -> Members:
        design, names = objective.datafit.design, with_offsets(names, objective.datafit.design)
        columns = ColumnData.of(data, design, self.seed)
        linear = as_linear(objective, columns.stats, self.standardize)
        feeding = feeds(design.terms, linear.datafit.loss.relabelling.width)
        datafit = VaryingFit(**_fields(linear.datafit), feeds=feeding)
        varying = VaryingObjective(**_fields(replace(linear, datafit=datafit)), data=columns)
        redundant = _redundant(varying)
        varying = replace(varying, fitted=varying.fitted & ~redundant)
        found = redundancy_note(names, redundant, dropped=True)
        members = fit_checked(varying, found, columns, names, cov_type, self.tol, self.max_passes)
        _check_bounded(members, columns.levels[columns.stats.present])
        _check_scale_bounded(varying, members.params, names)
        _check_identified(varying, members.params, names)
        found = _crossing_note(varying.count_crossed(members.params), columns.stats.n_rows)
        # The terms took their columns' spread from the sample. Now it is known from all rows.
        each: Any = zip(design.terms, design.spans, strict=True)
        spread = columns.stats.features.scale
        design = replace(design, terms=tuple(replace(t, scale=spread[span]) for t, span in each))
        return _as_in_clm(replace(members, notes=members.notes + found), design, names)


def _fields(record: Any) -> dict[str, Any]:
    return {own.name: getattr(record, own.name) for own in fields(record)}


def _uncentred(design: Design, kind: type) -> Design:
    terms = (replace(t, origin=0 * t.origin) if isinstance(t, kind) else t for t in design.terms)
    return replace(design, terms=tuple(terms))


def _redundant(objective: VaryingObjective) -> np.ndarray:
    """As in clm, a nominal column goes before the score's. Scale columns are judged apart."""
    design, data, feeding = objective.datafit.design, objective.data, objective.datafit.feeds
    score, *by_cut, scale = (np.flatnonzero(own & objective.fitted) for own in feeding)

    def among(products: np.ndarray) -> np.ndarray:
        redundant = np.zeros(design.width, bool)
        for columns in (np.append(by_cut[0], score), scale):
            own = np.append(0, columns + 1)
            redundant[columns] = redundant_columns(products[np.ix_(own, own)])[1:]
        redundant[np.array(by_cut)] = redundant[by_cut[0]]
        return redundant

    redundant = among(gram(design, data.stats.sample))
    # The rows that tell two columns apart may all be outside the sample.
    return among(data.summed(partial(gram, design))) if redundant.any() else redundant


def _check_bounded(members: Members, levels: np.ndarray) -> None:
    """Rows that never have some middle level gain for ever as its thresholds cross further.

    The solver follows them until even the mean row has no room for that level.
    """
    room = np.diff(members.params[0, len(members.objective.fitted) :])
    if not members.converged and (squeezed := levels[1:-1][room < _NO_ROOM].tolist()):
        raise ElorError(
            f"Some category or range of a nominal= term never has the level {listing(squeezed)}, "
            "so its thresholds would cross without end. Pool that level with a neighbour, pool "
            "categories, or move the term to the formula."
        )


def _check_scale_bounded(objective: VaryingObjective, params: np.ndarray, names: Names) -> None:
    """Rows that have only the two end levels may gain for ever as their scale grows."""
    design, feeding, penalty = objective.datafit.design, objective.datafit.feeds, objective.penalty
    coef, thresholds = np.split(params[0], [design.width])
    if len(thresholds) < 2 or (penalty.strength.any() and not penalty.adaptive):
        return
    rows = objective.data.stats.sample
    log_scale = design.scores((feeding[LOG_SCALE] * coef)[None], rows.X)
    if (np.ptp(thresholds) * inverse_scale(log_scale)).min() > _FLAT:
        return
    # An outlier has a huge scale too. But then the middle levels' rows fix every coefficient.
    ranks, on_scale = objective.datafit.weighting(rows).ranks, feeding[LOG_SCALE] & objective.fitted
    own = np.append(True, on_scale)
    products = gram(design, rows[(ranks > 0) & (ranks < len(thresholds))])[np.ix_(own, own)]
    if len(loose := np.flatnonzero(on_scale)[redundant_columns(products)[1:]]):
        raise ElorError(
            f"The data put no bound on {listing([names.columns[column] for column in loose])}: "
            "some category or range of that term has only the lowest and the highest level, so its "
            "scale would grow without end. Pool it with another, or leave the term out of scale=."
        )


def _check_identified(objective: VaryingObjective, params: np.ndarray, names: Names) -> None:
    """Refuse a scale column whose rows' gradients are a combination of the other parameters'."""
    on_scale = np.flatnonzero(objective.datafit.feeds[LOG_SCALE] & objective.fitted)
    if not len(on_scale):
        return
    meat = objective.datafit.sums(
        objective.data.stats.sample, np.arange(1), params, Order.MEAT
    ).meat
    assert meat is not None
    order = np.append(np.setdiff1d(np.flatnonzero(objective.free[0]), on_scale), on_scale)
    lost = on_scale[redundant_columns(meat[0][np.ix_(order, order)])[-len(on_scale) :]]
    if len(lost):
        raise ElorError(
            f"The data cannot tell {listing([names.columns[column] for column in lost])} from the "
            "other terms. That happens with only two levels, when the same factor is in nominal=, "
            "or when a category has only one level. Leave it out of scale=."
        )


def _crossing_note(count: int, n_rows: int) -> list[Note]:
    message = (
        f"The thresholds cross in {count:,} of the {n_rows:,} training rows, where a level would "
        "have a negative probability. Predictions give it practically 0. The likelihood does not, "
        "so if such rows are many, distrust the estimates and any test. Pool rare levels, or move "
        "a term from nominal= to the formula or to scale=."
    )
    return [Note("crossed", message)] if count else []


def _as_in_clm(members: Members, design: Design, names: Names) -> Members:
    """The same model, with nominal and scale columns that are no longer centred.

    The thresholds take up the shifts of the mean row, and then all but the scale's own coefficients
    are multiplied by that row's scale.
    """
    feeding, origin = members.objective.datafit.feeds, design.origin
    centred, p = members.params[0], design.width
    is_scale, mean = np.zeros(len(centred), bool), np.zeros(len(centred))
    is_scale[:p], mean[:p] = feeding[LOG_SCALE], origin * feeding[LOG_SCALE]
    if abs(mean @ centred) > _LARGEST_LOG_SCALE:
        raise ElorError(
            f"The values of {names.columns[np.abs(mean * centred).argmax()]} are so far from 0 "
            "that the other coefficients would overflow. Centre it, as in scale='I(year - 2000)'."
        )
    jacobian = np.eye(len(centred))
    jacobian[p:, :p] = feeding[SCORE + 1 : -1] * -origin
    jacobian[~is_scale] *= np.exp(mean @ centred)
    params = jacobian @ centred
    jacobian += np.outer(params * ~is_scale, mean)
    covariance, notes = members.covariance, members.notes
    if covariance is not None:
        notes = notes + _uncentred_note(np.nan_to_num(covariance[0]), mean, is_scale, names)
        carried = jacobian @ np.nan_to_num(covariance) @ jacobian.T
        covariance = np.where(np.isnan(covariance), np.nan, carried)
    objective = members.objective.with_datafit(design=_uncentred(design, Varying))
    return replace(
        members, objective=objective, params=params[None], covariance=covariance, notes=notes
    )


def _uncentred_note(
    covariance: np.ndarray, mean: np.ndarray, is_scale: np.ndarray, names: Names
) -> list[Note]:
    """The other coefficients' unit is the scale at 0, and their errors take in all of its own."""
    shares = mean * (covariance @ mean)  # of the variance of the log scale there
    if not shares.sum() > _LOOSE_UNIT**2:
        return []
    message = (
        f"Few rows or none lie near 0 in {names.columns[shares.argmax()]}, and the other estimates "
        "are in units of the scale there. So their errors and p-values are too large, as they are "
        "in R's clm. Centre a number, as in scale='I(year - 2000)', or give a factor a commoner "
        "reference. Predictions, marginal effects and compare are not affected."
    )
    others = tuple(name for name, own in zip(names.columns, is_scale, strict=False) if not own)
    return [Note(UNCENTRED, message, others)]
