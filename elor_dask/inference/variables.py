"""The user's columns, as the sets of features that have to change together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elor_dask.design.parametric_margins import LAST, Dummies, IsMissing
from elor_dask.design.smooth_margins import Categories
from elor_dask.inference.derivatives import varies_with
from elor_dask.inference.kinds import has_formula
from elor_dask.tables.encoding import ABSENT, Column, Encoding


@dataclass(frozen=True, eq=False)
class Covariate:
    """A variable, and the changes in it whose effects are reported.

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
    start: int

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
        if covariate := make(model, column, np.arange(span.start, span.stop), start):
            found.append(covariate)
            start += len(covariate.effects)
    return found


def _of_features(model: Any, column: Column, features: np.ndarray, start: int) -> Covariate | None:
    """A number, perhaps followed by its missing flag, or else the dummies of a category."""
    if not column.width:
        return None
    n_dummies = column.width - column.continuous
    states = np.eye(n_dummies + 1, n_dummies, k=-1)
    if column.continuous:
        states = np.insert(states, 0, model.features.center[features[0]], axis=1)
    names, scales = [model.feature_names[i] for i in features], model.features.scale[features]
    labels = column.variable.labels or None
    return Covariate(column.name, features, states, labels, names, scales, start)


def _of_formula(model: Any, column: Column, features: np.ndarray, start: int) -> Covariate | None:
    """One coded feature, whose effects are named as a linear model's features are."""
    index, name = int(features[0]), column.name
    margins = [m for term in model.terms for m in term.margins if index in m.expression.inputs]
    if not margins:
        return None
    factors = [m for m in margins if _is_factor_of(m, index)]
    if column.continuous and (
        not factors or any(varies_with(m.expression.tree, index) for m in _numbers(margins))
    ):
        values = np.array([model.features.center[index], np.nan])[: 1 + column.flagged]
        names, labels = replace(column, coded=False).feature_names, None
        missing = _scales(np.array([_missing_share(model, index)]))
        scales = np.append(model.features.scale[index], missing)[: len(names)]
    else:
        values, labels, shares = _categories(factors[0])
        names, scales = [f"{name}={label}" for label in labels[1:]], _scales(shares[1:])
        if not column.continuous:
            names = replace(column, coded=False).feature_names
            values, labels = values[: len(names) + 1], labels[: len(names) + 1]
            scales = scales[: len(names)]
    if not names:
        return None
    return Covariate(name, features, values[:, None], labels, names, scales, start)


def _numbers(margins: list[Any]) -> list[Any]:
    return [m for m in margins if not isinstance(m, Dummies | Categories | IsMissing)]


def _is_factor_of(margin: Any, index: int) -> bool:
    """Whether its categories are the feature's own values."""
    tree = margin.expression.tree
    leaf = tree[1] if tree[0] == "C" else tree
    return isinstance(margin, Dummies | Categories) and tuple(leaf) == ("variable", index)


def _categories(margin: Dummies | Categories) -> tuple[np.ndarray, tuple[str, ...], np.ndarray]:
    """Their values, labels and shares of the training rows."""
    labels = tuple(margin.labels.tolist())
    if isinstance(margin, Dummies):
        shares = np.append(1 - margin.fill.sum(), margin.fill)[-len(labels) :]
        return np.where(margin.values == LAST, np.nan, margin.values), labels, shares
    n = len(labels) + int(margin.shares[-1] > 0)
    return np.append(margin.values, np.nan)[:n], (*labels, ABSENT)[:n], margin.shares[:n]


def _missing_share(model: Any, index: int) -> float:
    for term in model.terms:
        margin = term.margins[0]
        if isinstance(margin, IsMissing) and margin.expression.inputs == [index]:
            return term.origin[0]
    smooth = (m for term in model.design.smooths for m in term.margins)
    return next((m.shares[-1] for m in smooth if index in m.expression.inputs), 0.0)


def _scales(shares: np.ndarray) -> np.ndarray:
    """The standard deviations of dummies, and 1 for a constant."""
    variances = shares * (1 - shares)
    return np.sqrt(np.where(variances > 0, variances, 1))
