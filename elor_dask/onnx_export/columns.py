"""From a graph's inputs to each column's value and to the features: the twin of `tables.matrix`."""

import operator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from elor_dask.core.variables import BOOLEAN, CATEGORY, DATE, NUMBER
from elor_dask.design.expression import LARGEST
from elor_dask.onnx_export.graph import Graph, Tensor
from elor_dask.onnx_export.spellings import doubtful_spellings, known_spellings
from elor_dask.tables.encoding import UNKNOWN, Column, Encoding

_LAST_DAY = 3e6  # in the year 10,183. A larger date was probably given in seconds
_NOT_LISTED = -1.0  # among codes
_MEANINGS = {
    NUMBER: "A number, or NaN if it is missing.",
    DATE: "Days since 1970-01-01 in UTC, with the time as a fraction, or NaN if it is missing.",
    BOOLEAN: "1 for true, 0 for false, or NaN if it is missing.",
    CATEGORY: "A label, or an empty string if it is missing.",
}


@dataclass(frozen=True)
class Columns:
    """The inputs of a graph, which are added when they are first read."""

    graph: Graph
    encoding: Encoding

    @cached_property
    def values(self) -> Tensor:
        """(rows, columns): a number or a label's code, as in a coded encoding, or else NaN."""
        columns = self.encoding.inputs
        texts = [column for column in columns if column.kind == CATEGORY]
        others = [column for column in columns if column.kind != CATEGORY]
        parts = [*map(self._number, others), *([self._codes(texts)] if texts else [])]
        values = self.graph.beside(parts)
        places = {column.name: place for place, column in enumerate([*others, *texts])}
        if list(places) != self.encoding.columns:
            values = values.take([places[name] for name in self.encoding.columns])
        limits = np.array([_LAST_DAY if column.kind == DATE else LARGEST for column in columns])
        if self.encoding.missing == "error":
            self.graph.refuse(values.is_nan())
        self.graph.refuse(abs(values) > limits)
        return values

    def _input(self, column: Column) -> Tensor:
        note = " 12% is 0.12." if column.unit == "%" else ""
        return self.graph.input(column.name, column.kind == CATEGORY, _MEANINGS[column.kind] + note)

    def _missing_code(self, column: Column) -> float:
        return np.nan if self.encoding.missing == "error" else _code(column.missing_slot)

    def _number(self, column: Column) -> Tensor:
        x = self._input(column)
        for code in sorted(column.missing_values):
            x = x.equals(code).choose(np.nan, x)
        if column.continuous:
            return x
        self.graph.refuse(abs(x * (1 - x)) > 0)  # neither true, false nor missing
        return x.is_nan().choose(self._missing_code(column), x)

    def _codes(self, columns: list[Column]) -> Tensor:
        codes, doubts = [], []
        for column in columns:
            text, (spellings, slots, absent) = self._input(column), known_spellings(column)
            known = np.where(absent, self._missing_code(column), slots + 1)
            codes.append(text.look_up(spellings, known, _NOT_LISTED))
            if self.encoding.missing != "error":
                patterns = doubtful_spellings(column)
                matches = (text.apply("RegexFullMatch", pattern=each) for each in patterns)
                doubts.append(reduce(operator.or_, matches))
        found = self.graph.beside(codes)
        is_new = found.equals(_NOT_LISTED)
        self.graph.refuse(is_new & self.graph.beside(doubts) if doubts else is_new)
        return is_new.choose(np.array([_code(column.unseen_slot) for column in columns]), found)

    def centred(self, center: np.ndarray) -> Tensor:
        """(rows, features), as `Features.centred` gives them."""
        values, columns = self.values, self.encoding.inputs
        # Each feature is a column of [values, whether they are missing], or the dummy of a code.
        sources: list[tuple[int, int]] = []
        for place, column in enumerate(columns):
            if column.continuous or column.coded:
                sources += [(place, 0), (len(columns) + place, 0)][: column.width]
            else:
                sources += [(place, code + 1) for code in range(column.width)]
        places, codes = np.array(sources).T
        if places.max() >= len(columns):
            values = self.graph.beside([values, values.is_nan().as_double()])
        features = values = values.take(places)
        if codes.any():
            dummies = values.equals(codes.astype(float)).as_double()
            features = self.graph.node("Where", codes > 0, dummies, values)
        return values.is_nan().choose(0, features - center)


def _code(slot: int) -> float:
    return np.nan if slot == UNKNOWN else slot + 1.0
