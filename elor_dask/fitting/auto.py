"""`formula="auto"`: a curve or a shrunken factor for each variable, and the terms that residuals
call for. All is chosen on the sample, in rounds: screen the candidates, add the best, fit roughly,
and drop those that did not earn their place.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order
from elor_dask.design.smooth_objective import SmoothObjective, curvature, derivatives, shuffled
from elor_dask.fitting.smooth import ROUGHLY, SmoothProblem, threads
from elor_dask.formula.auto import operands
from elor_dask.formula.calls import quoted
from elor_dask.formula.candidates import Operand, candidates, fine_curve, strongest
from elor_dask.formula.syntax import Formula
from elor_dask.formula.terms import TermMaker
from elor_dask.solvers.evidence import dispensable
from elor_dask.solvers.smoothing import SmoothSolution, minimise_and_smooth

_ROUNDS, _ADDED = 4, 6  # at most so many rounds, each adding at most so many terms
_SCREENED = 24  # of the most important operands, which are tried in pairs
# What a term must add to the members' mean log marginal likelihood. Screening is coarse and
# underrates a pair, so it asks for little. Once fitted, the term must beat what noise can gain.
_GAIN_TO_TRY, _GAIN_TO_STAY = 0.01, 3.0
_GAIN_PER_ROW = 2e-4  # more to stay, since a term that gains less is not worth reading


def write_formula(maker: TermMaker, problem_of: Callable[[Formula], SmoothProblem]) -> str:
    stats = maker.stats
    names = operands(maker.variables, stats.even_sample[0].X)
    curves = [f"s({name})" for name in names]
    if stats.present.sum() < 2:  # as in a stream's first batch
        return " + ".join(curves)
    with threads(stats) as in_threads:

        def fitted(terms: list[str], earlier: _Fit | None) -> _Fit:
            problem = problem_of(Formula.parse(" + ".join(terms)))
            return _Fit.of(terms, problem, stats, in_threads, earlier)

        fit, added = fitted(curves, None), list[str]()
        waiting, as_groups = candidates(fit.operands(names, stats)), dict[str, str]()
        for _ in range(_ROUNDS):
            slope, bend = fit.residuals()
            best = strongest(waiting, slope, bend, _ADDED, _GAIN_TO_TRY, in_threads)
            if not (new := [candidate.text for candidate in best]):
                break
            waiting = [other for other in waiting if not any(c.excludes(other) for c in best)]
            as_groups |= {candidate.text: candidate.as_groups for candidate in best}
            fit = fitted(curves + added + new, fit)
            to_read = _GAIN_PER_ROW * bend.sum(axis=1).mean()
            n_sure = len(added + new) - len(fit.weak_terms(len(curves), to_read + _GAIN_TO_STAY))
            # Where many pairs are real, the next is less likely to be noise.
            weak = fit.weak_terms(len(curves), to_read + _GAIN_TO_STAY / max(1, n_sure - 1) ** 2)
            added = [term for term in added + new if term not in weak]
            if set(new) <= weak or len(new) < 2:
                break
    ids = {quoted(variable.name) for variable in maker.variables if variable.has_ids}
    for place, name in enumerate(names):
        if fine_curve(name) in added:
            curves[place] = added.pop(added.index(fine_curve(name)))
        if name in ids:
            curves[place] = f"re({name})"
    return " + ".join(curves + [as_groups[term] or term for term in added])


@dataclass(frozen=True)
class _Fit:
    terms: list[str]
    objective: SmoothObjective
    solution: SmoothSolution

    @classmethod
    def of(
        cls,
        terms: list[str],
        problem: SmoothProblem,
        stats: DataStats,
        map: Any,
        earlier: "_Fit | None",
    ) -> "_Fit":
        """The terms that an `earlier` fit had too start from there."""
        objective = problem.on_sample(stats, map)
        params, strengths = problem.start(objective, stats)
        if earlier:
            new, old, known = objective.priors, earlier.objective.priors, earlier.solution
            params[:, new.unpenalised] = known.params[:, old.unpenalised]
            for term in set(terms) & set(earlier.terms):
                here, there = terms.index(term), earlier.terms.index(term)
                params[:, new.modes[here]] = known.params[:, old.modes[there]]
                strengths[:, new.strengths[here]] = known.strengths[:, old.strengths[there]]
        return cls(terms, objective, minimise_and_smooth(objective, params, strengths, ROUGHLY))

    def operands(self, names: list[str], stats: DataStats) -> list[Operand]:
        """Those with the largest mean squared effects, in a fit of their curves alone."""
        design, (sample, copies) = self.objective.datafit.design, stats.even_sample
        coef = self.objective.on_columns(self.solution.params)
        margins = [term.margins[0] for term in design.smooths]
        sizes = [
            np.square(coef[:, span]).mean(axis=0) @ margin.shares
            for margin, span in zip(margins, design.spans, strict=True)
        ]
        largest = np.sort(np.argsort(np.negative(sizes), kind="stable")[:_SCREENED])
        return [
            Operand.of(names[i], margins[i], sample.X, sample.weights * copies) for i in largest
        ]

    def residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """(members, rows): the loss's slope and curvature along each row's score."""
        objective, columns = self.objective, self.objective.on_columns(self.solution.params)
        datafit, scale = objective.datafit, objective.per_weight
        slope = [derivatives(datafit, columns, b, Order.GRADIENT).on_scores for b in objective.held]
        bend = [curvature(datafit, columns, batch).scores for batch in objective.held]
        order = np.argsort(shuffled(sum(own.shape[1] for own in slope)))
        return scale * np.hstack(slope)[:, order], scale * np.hstack(bend)[:, order]

    def weak_terms(self, first: int, least: float) -> set[str]:
        """Among the terms from the `first` on, those that gain less than so much."""
        priors, solution = self.objective.priors, self.solution
        precision = priors.precision(solution.strengths)
        weak = dispensable(
            solution.params, solution.posteriors, precision, priors.modes[first:], least
        )
        return {self.terms[first + place] for place in weak}
