"""A base model is a choice of parts. It is made here, once, and nothing below asks which it was."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.hinge import HingeLoss
from elor_dask.core.losses import CumulativeLoss, Loss
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import DataFit, Weighting
from elor_dask.design.design import Design, TermSpec
from elor_dask.design.objective import Objective
from elor_dask.fitting.any_width import AnyWidth
from elor_dask.fitting.discriminant import Discriminant
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Newton
from elor_dask.fitting.selection import weighting_of
from elor_dask.model.settings import Settings


@dataclass(frozen=True)
class Parts:
    """`strength` is the penalty's, 1 / C, or None where the fit is to choose it."""

    settings: Settings
    terms: list[TermSpec]
    relabelling: Callable[[int], Relabelling]
    loss: Callable[[Relabelling], Loss]
    strength: float | None
    solver: Any  # a Newton, a Discriminant or a Smoother

    @classmethod
    def of(cls, settings: Settings) -> "Parts":
        loss: Callable[[Relabelling], Loss] = partial(CumulativeLoss, link=settings.link)
        solver: Newton | Discriminant = Newton(settings.tol, settings.max_passes)
        if settings.has_errors:
            solver = AnyWidth(settings.tol, settings.max_passes, settings=settings)
        elif settings.base == "svm":
            loss = HingeLoss
        elif settings.base == "discriminant":
            solver = Discriminant(settings.u, settings.C)
        term = TermSpec("linear", None, {"standardize": settings.standardize})
        if settings.kernel == "rbf":
            names = "gamma", "n_components", "landmark_method", "standardize"
            options = {name: getattr(settings, name) for name in names}
            # The discriminant's authors regularise the raw kernel columns.
            term = TermSpec(
                "nystroem", None, options | {"whitened": settings.base != "discriminant"}
            )
        unstated = settings.C is None and settings.has_errors and not settings.l1_ratio
        strength = None if unstated else 1 / (settings.C or 1)
        parts = cls(settings, [term], settings.scheme.relabelling, loss, strength, solver)
        if settings.formula is None:
            return parts
        if settings.varying:
            from elor_dask.fitting.varying import VaryingParts  # a subclass

            return VaryingParts.around(parts, settings.formula)
        from elor_dask.fitting.formula_parts import FormulaParts  # a subclass, slow to import

        return FormulaParts.around(parts, settings.formula).starting_from(None)

    def as_single(self) -> "Parts":
        """Those of one model of all the levels."""
        alone = replace(self.settings, single=True)
        return replace(self, settings=alone, relabelling=alone.scheme.relabelling)

    def starting_from(self, params: np.ndarray | None) -> "Parts":
        """With the members' parameters under a similar penalty, where the solver can use them."""
        if not isinstance(self.solver, AnyWidth):
            return self
        return replace(self, solver=replace(self.solver, settings=self.settings, start=params))

    def design(self, data: TrainingData) -> Design:
        return Design.learn(self.terms, data.stats)

    @property
    def n_landmarks(self) -> int:
        return sum(term.options.get("n_components", 0) for term in self.terms)

    def objective(
        self,
        stats: DataStats,
        levels: np.ndarray,
        design: Design | None = None,
        factors: np.ndarray | None = None,
    ) -> Any:
        """For rows with these `stats`, from which the design and the level factors are learned."""
        if factors is None:
            weighting = weighting_of(self.settings, levels, stats)
        else:
            weighting = Weighting(stats.present, factors, self.settings.weight_type == "sampling")
        datafit = DataFit(
            design or Design.learn(self.terms, stats),
            self.loss(self.relabelling(int(stats.present.sum()))),
            weighting,
            impute=stats.moments.has_missing,
        )
        return self._objective(datafit, stats)

    def _objective(self, datafit: DataFit, stats: DataStats) -> Any:
        """What this model's solver takes."""
        return Objective.of(datafit, stats, self.strength, self.settings.l1_ratio)
