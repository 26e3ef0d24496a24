"""The user's columns, as the sets of features that have to change together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from elor_dask.tables.encoding import ABSENT, BOOLEAN, Encoding


@dataclass(frozen=True, eq=False)
class Variable:
    """A number, perhaps followed by its missing flag, or else the dummies of a category.

    labels: a category's reference and then each dummy's label; None for a number.
    """

    name: str
    features: np.ndarray
    labels: tuple[str, ...] | None = None

    @property
    def dummies(self) -> np.ndarray:
        """The features that are 0 or 1: a category's, or a number's missing flag."""
        return self.features if self.labels else self.features[1:]

    def states(self, center: np.ndarray) -> np.ndarray:
        """The features' values with all dummies off, and then with each on in turn."""
        n = len(self.dummies)
        states = np.eye(n + 1, n, k=-1)
        # A missing number is replaced by the mean, so the mean is what it is compared with.
        return states if self.labels else np.insert(states, 0, center[self.features[0]], axis=1)


def numeric_features(variables: Sequence[Variable]) -> np.ndarray:
    """The features whose effect is a slope."""
    return np.array([v.features[0] for v in variables if not v.labels], np.intp)


def variables_of(names: Sequence[str], encoding_json: dict[str, Any] | None) -> list[Variable]:
    """Without an encoding nothing says which features exclude each other, and all are numbers."""
    if encoding_json is None:
        return [Variable(name, np.array([index])) for index, name in enumerate(names)]
    encoding, variables = Encoding.from_json(encoding_json), []
    for column, span in zip(encoding.inputs, encoding.spans, strict=True):
        labels: tuple[str, ...] | None = None
        if column.kind == BOOLEAN:
            labels = ("False", "True", ABSENT)[: column.width + 1]
        elif not column.continuous:
            dummies = (name.removeprefix(f"{column.name}=") for name in column.feature_names)
            labels = (column.categories[0], *dummies)
        if column.width:
            variables.append(Variable(column.name, np.arange(span.start, span.stop), labels))
    return variables
