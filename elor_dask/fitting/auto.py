"""`formula="auto"`: a curve or a shrunken factor for each variable, and the terms that residuals
call for. All is chosen on the sample, in rounds: fit roughly, screen the candidates, add the best.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order
from elor_dask.design.smooth_objective import SmoothObjective, curvature, derivatives
from elor_dask.fitting.smooth import ROUGHLY, SmoothProblem, threads
from elor_dask.formula.auto import operands
from elor_dask.formula.candidates import Operand, candidates, fine_curve, strongest
from elor_dask.formula.syntax import Formula
from elor_dask.formula.terms import TermMaker
from elor_dask.solvers.smoothing import SmoothSolution, minimise_and_smooth

_ROUNDS = (6, 6, 6, 6)  # terms added in each
_SCREENED = 24  # of the most important operands, which are tried in pairs


def write_formula(maker: TermMaker, problem_of: Callable[[Formula], SmoothProblem]) -> str:
    stats = maker.stats
    sample, copies = stats.even_sample
    names = operands(maker.variables, sample.X)
    terms = [f"s({name})" for name in names]
    if stats.present.sum() < 2:  # as in a stream's first batch
        return " + ".join(terms)
    fit, waiting = None, None
    with threads(stats) as in_threads:
        for most in _ROUNDS:
            fit = _Fit.of(problem_of(Formula.parse(" + ".join(terms))), stats, in_threads, fit)
            if waiting is None:
                curves, weights = fit.objective.datafit.design.smooths, sample.weights * copies
                ranked = np.argsort(-fit.sizes(), kind="stable")[:_SCREENED]
                each = [
                    Operand.of(names[i], curves[i].margins[0], sample.X, weights)
                    for i in np.sort(ranked)
                ]
                waiting = candidates(each)
            best = strongest(waiting, *fit.residuals(), most, in_threads)
            terms += [candidate.text for candidate in best]
            waiting = [candidate for candidate in waiting if candidate.text not in terms]
            if len(best) < 2:
                break
    for place, name in enumerate(names):
        if (fine := fine_curve(name)) in terms:
            terms[place] = terms.pop(terms.index(fine))
    return " + ".join(terms)


@dataclass(frozen=True)
class _Fit:
    objective: SmoothObjective
    solution: SmoothSolution

    @classmethod
    def of(
        cls, problem: SmoothProblem, stats: DataStats, map: Any, earlier: "_Fit | None"
    ) -> "_Fit":
        """It starts from an `earlier` fit of its first terms."""
        objective = problem.on_sample(stats, map)
        params, strengths = problem.start(objective, stats)
        if earlier:
            known, n_modes = earlier.solution, earlier.objective.priors.modes[-1].stop
            params[:, :n_modes] = known.params[:, :n_modes]
            params[:, objective.priors.modes[-1].stop :] = known.params[:, n_modes:]
            strengths[:, : known.strengths.shape[1]] = known.strengths
        return cls(objective, minimise_and_smooth(objective, params, strengths, ROUGHLY))

    def sizes(self) -> np.ndarray:
        """Each term's mean squared effect. It must have one margin."""
        design, coef = (
            self.objective.datafit.design,
            self.objective.on_columns(self.solution.params),
        )
        pairs = zip(design.smooths, design.spans, strict=True)
        return np.array(
            [np.square(coef[:, span]).mean(axis=0) @ t.margins[0].shares for t, span in pairs]
        )

    def residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """(members, rows): the loss's slope and curvature along each row's score."""
        objective, columns = self.objective, self.objective.on_columns(self.solution.params)
        datafit, scale = objective.datafit, objective.per_weight
        slope = [derivatives(datafit, columns, b, Order.GRADIENT).on_scores for b in objective.held]
        bend = [curvature(datafit, columns, batch).scores for batch in objective.held]
        return scale * np.hstack(slope), scale * np.hstack(bend)
