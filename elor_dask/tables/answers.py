"""What is written for each row. It comes in parts, each of them computed from a block of rows.

A part gives arrays, which a predictions store holds as they are, and names the columns that a
table makes of them. So no kind of output knows which parts there are.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from elor_dask.model.model import Model
from elor_dask.store.predictions import Arrays, Shapes
from elor_dask.tables.parsing.text import label_of

_ENDS = ["predicted_low", "predicted_high"]


class AnswerColumn(NamedTuple):
    """A vector, or the column of a matrix at `place`. With `labels`, it holds indexes into them."""

    name: str
    array: str
    place: int | None = None
    labels: Sequence[Any] | None = None

    def cells(self, arrays: Arrays) -> pa.Array:
        values = arrays[self.array] if self.place is None else arrays[self.array][:, self.place]
        return pa.array(values) if self.labels is None else pa.array(self.labels).take(values)


@dataclass(frozen=True)
class Part:
    """`compute` takes the model, a block's features, and its probabilities in float64.

    `coordinates` and `header` are what a store needs beside the arrays.
    """

    compute: Callable[[Model, np.ndarray, np.ndarray], Arrays]
    shapes: Shapes
    columns: Sequence[AnswerColumn] = ()
    coordinates: Arrays = field(default_factory=dict)
    header: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Answers:
    model: Model
    parts: Sequence[Part]

    @property
    def shapes(self) -> Shapes:
        return {name: shape for part in self.parts for name, shape in part.shapes.items()}

    @property
    def widest(self) -> int:
        """The most values that one array has for a row."""
        return max(math.prod(shape) for shape, _ in self.shapes.values())

    @property
    def columns(self) -> dict[str, AnswerColumn]:
        return {column.name: column for part in self.parts for column in part.columns}

    @property
    def coordinates(self) -> Arrays:
        return {name: own for part in self.parts for name, own in part.coordinates.items()}

    @property
    def header(self) -> dict[str, Any]:
        return {key: value for part in self.parts for key, value in part.header.items()}

    def compute(self, X: np.ndarray) -> Arrays:
        proba = self.model.level_proba(X)
        return {
            name: values.astype(part.shapes[name][1], copy=False)
            for part in self.parts
            for name, values in part.compute(self.model, X, proba).items()
        }

    def table(self, arrays: Arrays) -> pa.Table:
        columns = [column for part in self.parts for column in part.columns]
        return pa.table([c.cells(arrays) for c in columns], names=[c.name for c in columns])


def levels_part(levels: np.ndarray) -> Part:
    """The predicted level, and each level's probability."""
    labels = levels.tolist()
    names = [f"proba_{x if isinstance(x, str) else label_of(x)}" for x in labels]
    columns = [AnswerColumn("predicted", "level_index", labels=labels)]
    columns += [AnswerColumn(name, "proba", rank) for rank, name in enumerate(names)]
    shapes = {"proba": ((len(labels),), np.float32), "level_index": ((), np.int16)}
    return Part(_levels, shapes, columns, {"level": levels})


def _levels(model: Model, X: np.ndarray, proba: np.ndarray) -> Arrays:
    positive = np.maximum(proba, np.finfo(np.float32).tiny, dtype=np.float32)
    return {"proba": positive, "level_index": model.decide(proba)}


def members_part(levels: np.ndarray) -> Part:
    """Each member's probabilities, which have no columns in a table."""
    shapes = {"member_proba": ((len(levels), len(levels)), np.float32)}
    return Part(_members, shapes, coordinates={"member": levels})


def _members(model: Model, X: np.ndarray, proba: np.ndarray) -> Arrays:
    return {"member_proba": model.member_proba(X, np.float32)}


def range_columns(levels: Sequence[Any]) -> list[AnswerColumn]:
    return [AnswerColumn(name, "range_index", end, levels) for end, name in enumerate(_ENDS)]


def reason_columns(terms: Sequence[str], count: int) -> list[AnswerColumn]:
    return [
        column
        for place in range(count)
        for column in (
            AnswerColumn(f"reason_{place + 1}", "reason_index", place, terms),
            AnswerColumn(f"reason_{place + 1}_value", "reason_value", place),
        )
    ]


def before_optional(names: list[str]) -> list[str]:
    """A table's column names, less any of a range and of reasons that it ends with."""
    if "reason_1" in names:
        start = names.index("reason_1")
        reasons = reason_columns((), (len(names) - start) // 2)
        names = names[:start] if names[start:] == [c.name for c in reasons] else names
    return names[:-2] if names[-2:] == _ENDS else names
