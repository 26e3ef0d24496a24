"""Whether one model is a special case of another that was fitted to the same rows.

It is if the larger model's columns can make each of the smaller's. The training rows are gone, so
that is tried on made-up ones. This sees that `age` lies within `poly(age, 2)`, and that a factor is
the same under any reference category.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
from scipy import linalg

from elor_dask.core.errors import ElorError
from elor_dask.core.variables import DATE, NUMBER
from elor_dask.design.groups import GroupEffect
from elor_dask.design.offset import Offset
from elor_dask.design.parametric import Parametric
from elor_dask.design.parametric_margins import NaturalSpline
from elor_dask.design.varying import LOG_SCALE, SCORE, Nominal, feeds
from elor_dask.inference.likelihood import require_likelihood
from elor_dask.inference.variables import Covariate, covariates_of
from elor_dask.model.model import Model

_WIDEST = 1000  # columns; wider models are judged by their columns' names alone
_ROUNDING = 1e-6
_FLOAT32, _FLOAT64 = 3e-7, 1e-12  # of their size, by which rounding may move a feature's summaries
_SAME_KNOT = 1e-3  # of the distance to the next

Spline = tuple[np.ndarray, np.ndarray]  # what ns() is given in the made-up rows, and its knots


@dataclass(frozen=True)
class Fitted:
    """A model, and the encoding that tells which of its features belong together."""

    model: Model
    encoding: dict[str, Any] | None

    @cached_property
    def variables(self) -> list[Covariate]:
        """Without the factors that are derived from them."""
        every = covariates_of(self.model, self.encoding)
        return [each for each in every if each.features[0] < len(self.model.feature_names)]

    @cached_property
    def marks(self) -> np.ndarray:
        """(features, 5): what the same values have in common, and last, how closely.

        That is their mark, their centre, their scale, and only where the mark says nothing because
        a rare dummy is 0 in all the rows that it looks at, their name.
        """
        center, scale = self.model.features.center, self.model.features.scale
        marks = np.array(require_likelihood(self.model).marks)
        names = [crc32(ascii(name).encode()) for name in self.model.feature_names]
        # The centre has the type of the rows, and so shows how they were rounded.
        with np.errstate(over="ignore"):
            rounding = np.where(center == center.astype(np.float32), _FLOAT32, _FLOAT64)
        within = _ROUNDING * scale + rounding * np.abs(center)
        return np.column_stack([marks, center, scale, np.where(marks == 0, names, 0), within])

    def is_number(self, variable: Covariate) -> bool:
        """Whether its feature holds the user's own numbers, as that of `C(x)` does."""
        columns = (self.encoding or {}).get("columns", [])
        kinds = {column["name"]: column["kind"] for column in columns}
        return not variable.labels or kinds.get(variable.name, NUMBER) in (NUMBER, DATE)


def is_nested(small: Fitted, large: Fitted) -> bool:
    """False also where it cannot be shown."""
    if not small.model.terms:  # thresholds alone
        return not any(isinstance(term, Offset) for term in large.model.terms)
    if small.model.settings.link != large.model.settings.link:
        return False
    if not _groups(small) <= _groups(large) or _has_changed_factor(small, large):
        return False
    if large.model.design.dense.width <= _WIDEST:
        try:
            if (found := _is_spanned(small, large)) is not None:
                return found
        except ElorError:  # made-up rows may reach where none can be, as a < b does in log(a - b)
            pass
    return _has_same_columns(small, large)


def _groups(fitted: Fitted) -> set[tuple[Any, ...]]:
    terms = (term for term in fitted.model.terms if isinstance(term, GroupEffect))
    return {(term.n_groups, *sorted(m.expression.text for m in term.margins)) for term in terms}


def _has_changed_factor(small: Fitted, large: Fitted) -> bool:
    """Whether a factor has the same name and coding in both, but other values."""
    coded = {(v.name, v.labels, len(v.features)): large.marks[v.features] for v in large.variables}
    return any(
        not _alike(small.marks[v.features], coded[key]).all()
        for v in small.variables
        if v.labels and (key := (v.name, v.labels, len(v.features))) in coded
    )


def _alike(marks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of the `others` are of the same values, but for rounding."""
    within = np.maximum(marks[..., -1], others[..., -1])
    return np.abs(others - marks)[..., :-1].max(axis=-1) <= within


def _has_same_columns(small: Fitted, large: Fitted) -> bool:
    """Whether the larger has each column of the smaller by name, and the same offsets."""
    places = {name: place for place, name in enumerate(large.model.feature_names)}
    for name, marks in zip(small.model.feature_names, small.marks, strict=True):
        if name not in places or not _alike(marks, large.marks[places[name]]):
            return False
    models = small.model, large.model
    names = [set(model.design.names(model.feature_names)) for model in models]
    for term in large.model.terms:
        if isinstance(term, Nominal):  # it can do all that the same columns do in the score
            names[1].update(term.columns_of_one_cut)
    offsets = [{term.label for term in m.terms if isinstance(term, Offset)} for m in models]
    return names[0] <= names[1] and offsets[0] == offsets[1]


def _is_spanned(small: Fitted, large: Fitted) -> bool | None:
    """None if the made-up rows fail to exercise every column of the smaller model."""
    models = small.model, large.model
    rows = _made_up_rows(small, large, 500 + 8 * large.model.design.dense.width)
    if _lacks_a_knot(*map(_splines, models, rows)):
        return False
    (inner, offset), (outer, other_offset) = map(_columns, models, rows)
    # What was redundant in training is not so on made-up rows, and the smaller model lacks it.
    model = small.model
    names = model.design.names(model.feature_names)
    kept = ~model.record.marked("redundant", names, model.member_names)[0]
    (score, nominal, scale), (in_score, in_nominal, in_scale) = _roles(model), _roles(large.model)
    if scale.any() and (offset.any() or other_offset.any()):
        return None  # beside an offset it matters where the scale is 1, which centring hides
    found = [
        # A nominal column can shift all thresholds alike, as one of the score does.
        _spans(outer[:, in_score | in_nominal], inner[:, kept & score], offset - other_offset),
        _spans(outer[:, in_nominal], inner[:, kept & nominal], 0 * offset),
        _spans(outer[:, in_scale], inner[:, kept & scale], 0 * offset),
    ]
    return None if None in found else all(found)


def _spline_margins(model: Model) -> list[NaturalSpline]:
    terms = (term for term in model.design.dense.terms if isinstance(term, Parametric))
    return [m for term in terms for m in term.margins if isinstance(m, NaturalSpline)]


def _splines(model: Model, X: np.ndarray) -> list[Spline]:
    return [(margin.expression(X), np.unique(margin.knots)) for margin in _spline_margins(model)]


def _lacks_a_knot(inner: list[Spline], outer: list[Spline]) -> bool:
    """A spline of other knots can come very close to that of a skewed number, and not hold it."""
    for values, knots in inner:
        if len(np.unique(values)) < len(values) / 4:
            continue  # a factor's few values, on which the columns can be compared exactly
        same = (own for other, own in outer if np.allclose(values, other, equal_nan=True))
        theirs, gaps = np.concatenate([[np.inf], *same]), np.diff(knots)
        distances = np.abs(knots[1:-1, None] - theirs).min(axis=1)
        if (distances > _SAME_KNOT * np.minimum(gaps[:-1], gaps[1:])).any():
            return True
    return False


def _roles(model: Model) -> np.ndarray:
    """Which named columns are of the score, of the first cut's shift, and of the log scale."""
    design = model.design.dense
    if not design.terms:
        return np.zeros((3, 0), bool)
    named = len(design.names(model.feature_names))
    return feeds(design.terms, model.relabelling.width)[[SCORE, SCORE + 1, LOG_SCALE], :named]


def _spans(outer: np.ndarray, inner: np.ndarray, offset: np.ndarray) -> bool | None:
    if inner.size and np.linalg.matrix_rank(inner, _ROUNDING) < inner.shape[1]:
        return None
    inner = np.column_stack([inner, offset / len(offset) ** 0.5])
    basis = linalg.orth(outer, _ROUNDING**2) if outer.size else outer
    return bool(np.linalg.norm(inner - basis @ (basis.T @ inner), axis=0).max() < _ROUNDING)


def _columns(model: Model, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that have coefficients, centred and of length 1, and the summed offsets."""
    design, names = model.design.dense, model.design.names(model.feature_names)
    columns = design.matrix(X).columns if design.terms else X[:, :0]
    columns = columns - columns.mean(axis=0)
    fitted, offsets = np.hsplit(columns, [len(names)])
    varies = np.ptp(fitted, axis=0) > 0
    return fitted * varies / np.where(varies, np.linalg.norm(fitted, axis=0), 1), offsets.sum(1)


def _made_up_rows(small: Fitted, large: Fitted, n_rows: int) -> list[np.ndarray]:
    """Each model's features. A variable that they share has the same values in both."""
    random, models = np.random.default_rng(0), (small, large)
    rows = [np.tile(each.model.features.center, (n_rows, 1)) for each in models]
    uses = [(each, X, v) for each, X in zip(models, rows, strict=True) for v in each.variables]
    numbers: list[tuple[np.ndarray, np.ndarray]] = []  # marks and values
    categories: dict[Any, np.ndarray] = {}
    # A number that either model takes as a factor can have only that factor's values.
    for fitted, X, variable in sorted(uses, key=lambda use: not use[2].labels):
        if not fitted.is_number(variable):
            order = np.argsort(variable.labels or ())
            key = variable.name, *sorted(variable.labels or ())
            drawn = categories.setdefault(key, random.integers(len(order), size=n_rows))
            X[:, variable.features] = variable.states[order[drawn]]
            continue
        feature, *flags = variable.features
        marks = fitted.marks[feature]
        values = next((known for own, known in numbers if _alike(marks, own)), None)
        if values is None:
            values = _made_up_number(models, marks, variable, random, n_rows)
            numbers.append((marks, values))
        X[:, feature], X[:, flags] = values, np.isnan(values)[:, None]
    return rows


def _made_up_number(
    models: tuple[Fitted, ...],
    marks: np.ndarray,
    variable: Covariate,
    random: np.random.Generator,
    n_rows: int,
) -> np.ndarray:
    if variable.labels:
        return random.choice(variable.states[:, 0], n_rows)
    # A formula's terms know the training range, outside which they may be undefined.
    ranges = (
        bounds
        for fitted in models
        for term in fitted.model.design.dense.terms
        if isinstance(term, Parametric)
        for feature, bounds in zip(term.inputs, term.bounds.T, strict=True)
        if _alike(marks, fitted.marks[feature])
    )
    knots = (
        margin.knots[1:-1]
        for fitted in models
        for margin in _spline_margins(fitted.model)
        if margin.expression.tree[0] == "variable"
        and _alike(marks, fitted.marks[margin.expression.tree[1]])
    )
    center, scale = marks[1:3]
    points = np.unique(np.concatenate([next(ranges, (center - scale, center + scale)), *knots]))
    # However skewed the number, some rows lie between each two knots, and some at each end.
    places = random.uniform(-0.1, len(points) - 0.9, n_rows)
    values = np.interp(places, np.arange(len(points)), points)
    values[random.random(n_rows) < 0.2 * (len(variable.states) > 1)] = np.nan
    return values
