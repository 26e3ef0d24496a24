"""From a formula's products to the terms of a design, given the variables and their sample."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.stats import DataStats
from elor_dask.core.variables import BAGS, BOOLEAN, CATEGORY, DATE, MISSING, Variable
from elor_dask.design.design import TermSpec
from elor_dask.design.expression import Expression
from elor_dask.design.groups import group_keys
from elor_dask.design.margins import LAST
from elor_dask.design.parametric_margins import (
    DenseMargin,
    Dummies,
    IsMissing,
    NaturalSpline,
    Polynomial,
    Slope,
)
from elor_dask.design.smooth import WIDE_TERM
from elor_dask.design.smooth_margins import Categories, Knots, SparseMargin
from elor_dask.formula.calls import SMOOTHS, Call
from elor_dask.formula.syntax import Product
from elor_dask.formula.types import kind_of

CURVE_KNOTS, PAIR_KNOTS, _FEWEST_KNOTS = 64, 16, 4
MOST_PARAMETRIC, _MOST_COLUMNS, _MOST_GROUPS = 10_000, 4_000_000, 2_000_000
_DAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
_MONTHS = "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"


@dataclass(frozen=True)
class TermMaker:
    """`values` has all distinct values of some factor expressions, by the `repr` of their trees.
    It has the keys of group effects too, by their calls' `key`.

    Those of any other are taken from the sample.
    """

    variables: Sequence[Variable]
    stats: DataStats
    standardize: bool
    values: Mapping[str, np.ndarray] = field(default_factory=dict)

    def specs(self, products: Sequence[Product]) -> list[TermSpec]:
        """Named coefficients come first, then offsets, and then smooth terms."""
        check_width(specs := self.unchecked_specs(products))
        return specs

    def unchecked_specs(self, products: Sequence[Product]) -> list[TermSpec]:
        """The same, however few or many their columns."""
        smooths = [product[0] for product in products if product[0].function in SMOOTHS]
        offsets = [product for product in products if product[0].function == "offset"]
        # A smooth of one variable stands for that variable wherever R would look for it.
        earlier = [{_plain(call.arguments[0])} for call in smooths if call.function == "s"]
        specs, flagged = [], set[int]()
        for product in [p for p in products if p[0].function not in (*SMOOTHS, "offset")]:
            margins = [self._dense(call, product, earlier) for call in product]
            earlier.append({call.key for call in product})
            specs += self._parametric("parametric", product, margins)
            specs += self._flags(margins, flagged)
        for product in offsets:
            margins = [self._dense(product[0], product, earlier)]
            specs += self._parametric("offset", product, margins) + self._flags(margins, flagged)
        specs.sort(key=lambda spec: spec.kind == "offset")
        alone = {_plain(p[0].arguments[0]) for p in products if _is_main_effect(p)}
        for call in smooths:
            if call.function == "re":
                specs.append(self._group_effect(call))
                continue
            if call.function in BAGS:
                bag = {"label": call.text, "expression": call.arguments[0]}
                specs.append(TermSpec(call.function, _inputs((call,)), bag))
                continue
            with_curves = [_plain(argument) not in alone for argument in call.arguments]
            alone.update(map(_plain, call.arguments))
            options = {"label": call.text, "margins": self.sparse(call), "with_curves": with_curves}
            specs.append(TermSpec("smooth", _inputs((call,)), options))
        return specs

    @property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        sample, copies = self.stats.even_sample
        return sample.X, sample.weights * copies

    def check_exact(self, tree: Any) -> None:
        """Refuse a variable's values as labels, if they may have been rounded together."""
        operation, index = (tree[1] if tree[0] == "C" else tree)[:2]
        moments, dtype = self.stats.moments, self.stats.sample.X.dtype
        limit = 2 ** (np.finfo(dtype).nmant + 1)
        if operation == "variable" and max(-moments.low[index], moments.high[index]) >= limit:
            raise ElorError(
                f"The ids in {self.variables[index].name!r} are too large for {dtype} to tell "
                "apart, so groups may have been merged. Pass them as text or as categories, or "
                "number them from 0."
            )

    def _group_effect(self, call: Call) -> TermSpec:
        for expression in call.arguments:
            self.check_exact(expression.tree)
        if codes := known_groups(call, self.variables):
            keys = np.arange(float(codes))
        elif call.key in self.values:
            keys = self.values[call.key]
        else:
            keys = distinct_groups(call, self._rows[0])
        check_groups(call.text, len(keys))
        options = {"label": call.text, "expressions": call.arguments, "keys": keys}
        return TermSpec("group", _inputs((call,)), options)

    def _parametric(self, kind: str, product: Product, margins: list[Any]) -> list[TermSpec]:
        """None if it has no column, as when a factor has one category."""
        calls = [call.text for call in product]
        options = {"label": ":".join(calls), "calls": calls, "margins": tuple(margins)}
        spec = TermSpec(kind, _inputs(product), options | {"standardize": self.standardize})
        return [spec] if _width(spec) else []

    def _flags(self, margins: list[DenseMargin], flagged: set[int]) -> list[TermSpec]:
        """A term that marks the missing values of each number, unless it is `flagged` already."""
        moments, specs = self.stats.moments, []
        has_missing = moments.weight < self.stats.totals.sum() * (1 - 1e-11)
        numbers = [margin for margin in margins if not isinstance(margin, Dummies)]
        for index in [index for margin in numbers for index in margin.expression.inputs]:
            if moments.has_missing and has_missing[index] and index not in flagged:
                flagged.add(index)
                name = self.variables[index].name
                flag = IsMissing(Expression(name, ("variable", index)), np.zeros(1))
                call = Call(f"{name}={MISSING}", "", (flag.expression,))
                specs += self._parametric("parametric", (call,), [flag.filled(*self._rows)])
        return specs

    def _dense(self, call: Call, product: Product, earlier: list[set[str]]) -> DenseMargin:
        (expression,), (X, weights) = call.arguments, self._rows
        margin: DenseMargin = Slope(expression, np.zeros(1))
        if call.function in ("poly", "ns"):
            x, copies = expression(X), self.stats.even_sample[1]
            learn = Polynomial.learn if call.function == "poly" else NaturalSpline.learn
            margin = learn(expression, x[~np.isnan(x)], copies[~np.isnan(x)], call.size[0])
        elif (kind := kind_of(expression.tree, self.variables)) in (CATEGORY, BOOLEAN):
            values, labels = self._levels(expression)
            suffixes = [f"={label}" for label in labels]
            # R's rule: a factor drops its reference if the product without it is in the model.
            rest = {other.key for other in product} - {call.key}
            if not rest or any(rest <= term for term in earlier):
                suffixes = [""] * (kind == BOOLEAN) + suffixes[1 + (kind == BOOLEAN) :]
            margin = Dummies(expression, np.zeros(0), values, np.array(suffixes), np.array(labels))
            if len(suffixes) > MOST_PARAMETRIC:
                raise _too_wide(call.text, len(suffixes), MOST_PARAMETRIC)
        return margin.filled(X, weights)

    def _levels(self, expression: Expression) -> tuple[np.ndarray, list[str]]:
        """A factor's sorted values and their labels. `LAST` stands for missing."""
        operation, argument = expression.tree[:2]
        if operation == "variable":
            labels = self.variables[argument].labels
            return np.arange(float(len(labels))), list(labels)
        self.check_exact(expression.tree)
        values = self.values.get(repr(expression.tree))
        values = distinct(expression, self._rows[0]) if values is None else values
        if operation == "C":
            operation = kind_of(argument, self.variables)
        return values, [label_of(operation, value) for value in values.tolist()]

    def sparse(self, call: Call) -> tuple[SparseMargin, ...]:
        (X, weights), margins = self._rows, {}
        kinds = [kind_of(argument.tree, self.variables) for argument in call.arguments]
        for place, expression in enumerate(call.arguments):
            if kinds[place] in (CATEGORY, BOOLEAN):
                values, labels = self._levels(expression)
                margins[place] = Categories.learn(expression, X, weights, values, labels)
        alone, usual = len(kinds) == 1, CURVE_KNOTS if len(kinds) == 1 else PAIR_KNOTS
        for factor in margins.values():
            usual = pair_knots(factor.width)
        every: dict[int, SparseMargin] = dict(margins)
        for place, expression in enumerate(call.arguments):
            if place not in margins:
                most, is_date = call.size[place] if call.size else usual, kinds[place] == DATE
                every[place] = Knots.learn(
                    expression, X, weights, most, is_date=is_date, alone=alone
                )
        return tuple(every[place] for place in range(len(kinds)))


def pair_knots(factor_width: int) -> int:
    """The knots of a number that is paired with a factor: few enough to keep the pair narrow."""
    return int(np.clip(WIDE_TERM // factor_width - 1, _FEWEST_KNOTS, PAIR_KNOTS))


def distinct(expression: Expression, X: np.ndarray) -> np.ndarray:
    """Its sorted values, with `LAST` for NaN."""
    values = expression(X)
    values = np.unique(np.where(np.isnan(values), LAST, values))
    if len(values) > MOST_PARAMETRIC:
        raise ElorError(
            f"{expression.text} has over {MOST_PARAMETRIC:,} distinct values, the limit for a "
            "factor. Use it as a number, as in s(x), or group its values first."
        )
    return values


def known_groups(call: Call, variables: Sequence[Variable]) -> int:
    """How many groups a group effect has, or 0 if only its rows can tell."""
    (_, tree), *others = call.arguments
    return 0 if others or tree[0] != "variable" else len(variables[tree[1]].labels)


def distinct_groups(call: Call, X: np.ndarray) -> np.ndarray:
    return np.unique(group_keys(call.arguments, X))


def check_groups(term: str, count: int) -> None:
    if count > _MOST_GROUPS:
        raise ElorError(
            f"{term} has over {_MOST_GROUPS:,} groups, which is the limit. Merge the rare "
            "ones first, or leave the term out."
        )


def label_of(operation: str, value: float) -> str:
    """`operation` is a part of a date, or the kind of what C() was given."""
    if value == LAST:
        return MISSING
    if operation == DATE:
        return str(np.datetime_as_string(np.datetime64(round(value * 86_400_000), "ms"), "auto"))
    if operation == "weekday":
        return _DAYS[int(value)]
    if operation == "month":
        return _MONTHS[int(value) - 1]
    if value.is_integer() and abs(value) < 2**53:  # an id keeps all its digits
        return str(int(value))
    return np.format_float_positional(value, 12, fractional=False, trim="-")


def _inputs(product: Product) -> list[Any]:
    return list(dict.fromkeys(index for call in product for index in call.names))


def _plain(expression: Expression) -> str:
    return Call("", "", (expression,)).key


def _is_main_effect(product: Product) -> bool:
    call, *others = product
    return not others and len(call.arguments) == 1 and call.function != "offset"


def _width(spec: TermSpec) -> int:
    if spec.kind in BAGS:  # they have a limit of their own
        return 0
    if spec.kind == "group":
        return len(spec.options["keys"])
    margins = spec.options["margins"]
    return math.prod(m.width if spec.kind == "smooth" else len(m.fill) for m in margins)


def check_width(specs: list[TermSpec]) -> None:
    if not specs:
        raise ElorError("The formula leaves no coefficient to fit. Add a term that varies.")
    parametric = [spec for spec in specs if spec.kind not in ("smooth", "group")]
    for own, most in ((parametric, MOST_PARAMETRIC), (specs, _MOST_COLUMNS)):
        if (width := sum(map(_width, own))) > most:
            raise _too_wide(max(own, key=_width).options["label"], width, most)


def _too_wide(widest: str, width: int, most: int) -> ElorError:
    return ElorError(
        f"The formula makes {width:,} columns, and the limit is {most:,}. Its widest term is "
        f"{widest}. Leave that out, or give it fewer categories or knots."
    )
