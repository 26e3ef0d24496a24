"""The user's columns, as the sets of features that have to change together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elor_dask.design.groups import Ids
from elor_dask.design.margins import LAST
from elor_dask.design.parametric_margins import Dummies, IsMissing
from elor_dask.design.smooth_margins import Categories
from elor_dask.inference.derived import derived_factors, factor_tree, readers
from elor_dask.inference.kinds import has_formula
from elor_dask.tables.encoding import ABSENT, Column, Encoding


@dataclass(frozen=True, eq=False)
class Covariate:
    """A variable, and the changes in it whose effects are reported.

    features: its own, or the one that `derived.with_derived` adds for it.
    states: (states, features). The first is the reference, and each other is a discrete change.
        A missing number is compared with the mean.
    labels: of a category's states; None for a number, whose first effect is its slope.
    effects, scales: each effect's name, and the training standard deviation of what it changes.
    start: the place of its first effect among all the model's.
    """

    name: str
    features: np.ndarray
    states: np.ndarray
    labels: tuple[str, ...] | None
    effects: Sequence[str]
    scales: np.ndarray
    start: int = 0

    @property
    def places(self) -> np.ndarray:
        return self.start + np.arange(len(self.effects))

    @property
    def changes(self) -> np.ndarray:
        """The places of its discrete changes."""
        return self.places if self.labels else self.places[1:]


def slopes_of(covariates: Sequence[Covariate]) -> tuple[np.ndarray, np.ndarray]:
    """The places of the effects that are slopes, and the feature of each."""
    pairs = [(each.start, each.features[0]) for each in covariates if not each.labels]
    places, features = np.array(pairs, np.intp).reshape(-1, 2).T
    return places, features


def covariates_of(model: Any, encoding_json: dict[str, Any] | None) -> list[Covariate]:
    """Without an encoding nothing says which features exclude each other, and all are numbers."""
    encoding = (
        Encoding.from_json(encoding_json)
        if encoding_json
        else Encoding.of_numbers(model.feature_names)
    )
    found: list[Covariate] = []
    make, start = _of_formula if has_formula(model) else _of_features, 0
    for column, span in zip(encoding.inputs, encoding.spans, strict=True):
        for covariate in make(model, column, np.arange(span.start, span.stop)):
            if covariate.effects:
                found.append(replace(covariate, start=start))
                start += len(covariate.effects)
    return found


def _of_features(model: Any, column: Column, features: np.ndarray) -> Iterator[Covariate]:
    """A number, perhaps followed by its missing flag, or else the dummies of a category."""
    if not column.width:
        return
    n_dummies = column.width - column.continuous
    states = np.eye(n_dummies + 1, n_dummies, k=-1)
    if column.continuous:
        states = np.insert(states, 0, model.features.center[features[0]], axis=1)
    names, scales = [model.feature_names[i] for i in features], model.features.scale[features]
    labels = tuple(column.variable.labels) or None
    yield Covariate(column.name, features, states, labels, names, scales)


def _of_formula(model: Any, column: Column, features: np.ndarray) -> Iterator[Covariate]:
    """One coded feature, and then the factors that are derived from it.

    Effects are named as a linear model's features are. A number that any term takes as a factor is
    one, since the model knows nothing between its values.
    """
    if column.is_bag:
        return  # `term_effects` has its tokens
    index = int(features[0])
    if not column.continuous and not readers(model, index):
        return  # it has only group effects, which `term_effects` shows
    names = replace(column, coded=False).feature_names
    margins = [m for term, _ in readers(model, index) for m in term.margins]
    margins = [margin for margin in margins if index in margin.expression.inputs]
    factors = [m for m in margins if tuple(factor_tree(m) or ()) == ("variable", index)]
    if factors and column.continuous:
        yield _of_factor(model, column.name, index, *_categories(factors[0]))
    elif factors:
        known = (each[: len(names) + 1] for each in _categories(factors[0]))
        yield replace(_of_factor(model, column.name, index, *known), effects=names)
    elif margins:
        share = _missing_share(model, index)
        if column.nullable and share:  # a formula allows for missing cells even without a flag
            names = [column.name, f"{column.name}={ABSENT}"]
        states = np.array([[model.features.center[index]], [np.nan]])[: len(names)]
        missing = _scales(model, np.array([share]))
        scales = np.append(model.features.scale[index], missing)[: len(names)]
        yield Covariate(column.name, features, states, None, names, scales)
    for feature, margin in derived_factors(model).items():
        if margin.expression.inputs[0] == index:
            values, labels, shares = _categories(margin)
            n = int((~np.isnan(values)).sum())  # being missing is an effect of the variable itself
            text = margin.expression.text
            yield _of_factor(model, text, feature, values[:n], labels[:n], shares[:n])


def _of_factor(
    model: Any, name: str, feature: int, values: Any, labels: Any, shares: Any
) -> Covariate:
    names, scales = [f"{name}={label}" for label in labels[1:]], _scales(model, shares[1:])
    return Covariate(name, np.array([feature]), values[:, None], labels, names, scales)


def _categories(margin: Dummies | Categories) -> tuple[np.ndarray, tuple[str, ...], np.ndarray]:
    """Their values, labels and shares of the training rows."""
    labels = tuple(margin.labels.tolist())
    values = np.where(margin.values == LAST, np.nan, margin.values)
    if isinstance(margin, Dummies):
        shares = np.append(1 - margin.fill.sum(), margin.fill)[-len(labels) :]
        return values, labels, shares
    n = len(labels) + int(margin.shares[-1] > 0)
    return np.append(values, np.nan)[:n], (*labels, ABSENT)[:n], margin.shares[:n]


def _missing_share(model: Any, index: int) -> float:
    for term in model.terms:
        margin = term.margins[0]
        if isinstance(margin, IsMissing) and margin.expression.inputs == [index]:
            return term.origin[0] or margin.fill[0]  # nominal and scale terms have no origin
    smooth = (m for term in model.design.smooths for m in term.margins if not isinstance(m, Ids))
    return next((m.shares[-1] for m in smooth if index in m.expression.inputs), 0.0)


def _scales(model: Any, shares: np.ndarray) -> np.ndarray:
    """The standard deviations of dummies. Shares come from a sample, which may miss a rare one."""
    one_row = 1 / model.level_counts.sum()
    shares = np.where(shares * (1 - shares) > 0, shares, one_row)
    return np.sqrt(shares * (1 - shares))
