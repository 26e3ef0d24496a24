"""The parts of a base model with a formula, whose terms are known only once the rows are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import DataFit
from elor_dask.design.design import Design
from elor_dask.fitting.auto import write_formula
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.parametric import ParametricNewton
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.smooth import Smoother, SmoothProblem
from elor_dask.formula.calls import SMOOTHS, Call
from elor_dask.formula.syntax import Formula, Product
from elor_dask.formula.terms import TermMaker, check_groups, distinct, distinct_groups, known_groups
from elor_dask.formula.types import bound


@dataclass(frozen=True)
class FormulaParts(Parts):
    @classmethod
    def around(cls, linear: Parts, text: str) -> "FormulaParts":
        settings = linear.settings
        solver = Smoother if Formula.parse(text).is_smooth else ParametricNewton
        options = settings.tol, settings.max_passes, settings.standardize, settings.seed
        return cls(settings, [], linear.relabelling, linear.loss, linear.strength, solver(*options))

    def design(self, data: TrainingData) -> Design:
        stats, variables = data.stats, data.rows.layout.variables_or_numbers
        formula = Formula.parse(str(self.settings.formula))
        maker = TermMaker(variables, stats, self.settings.standardize)

        def design_of(formula: Formula) -> Design:
            products = bound(formula, variables)
            own = TermMaker(variables, stats, maker.standardize, factor_values(products, data))
            return Design.learn(own.specs(products), stats)

        if formula.is_auto:
            text = write_formula(maker, lambda f: self.objective(stats, data.levels, design_of(f)))
            formula = Formula.parse(text)
        return design_of(formula)

    def _objective(self, datafit: DataFit, stats: DataStats) -> Any:
        if datafit.design.smooths:
            return SmoothProblem.of(datafit, stats, self.strength)
        return super()._objective(datafit, stats)


def factor_values(products: Sequence[Product], data: TrainingData) -> dict[str, np.ndarray]:
    """From all rows: the categories of C(x) and of unpenalised date parts, and re()'s groups."""
    calls = [call for product in products for call in product]
    variables = data.rows.layout.variables_or_numbers
    finders = {
        repr(expression.tree): partial(distinct, expression)
        for call in calls
        for expression in call.arguments * (call.function != "re")
        if expression.tree[0] == "C"
        or (expression.tree[0] in ("hour", "weekday", "month") and call.function not in SMOOTHS)
    }
    groups = [call for call in calls if call.function == "re" and not known_groups(call, variables)]
    finders |= {call.key: partial(distinct_groups, call) for call in groups}
    return data.summed(partial(_values, finders), partial(_merged, groups)) if finders else {}


def _values(finders: dict[str, Any], rows: Labelled) -> dict[str, np.ndarray]:
    return {key: find(rows.X) for key, find in finders.items()}


def _merged(
    groups: list[Call], left: dict[str, np.ndarray], right: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    merged = {key: np.union1d(left[key], right[key]) for key in left}
    for call in groups:
        check_groups(call.text, len(merged[call.key]))
    return merged
