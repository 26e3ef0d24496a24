"""Sums of marginal effects within subgroups. This is the part of `scenarios` that runs in tasks."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.sampling import Sample
from elor_dask.core.sparse_rows import bags_of, dense_part, with_bags
from elor_dask.fitting.selection import Selection
from elor_dask.inference.averages import effect_sums
from elor_dask.inference.variables import Covariate

MOST_SUBGROUPS = 100
UNKNOWN = np.inf  # the key of a missing number, and of a category that the model does not know
_SAMPLED = 5_000  # rows of a subgroup; their gradients only scale the standard errors


class Subgroup(NamedTuple):
    """`sums` is (states, effects, levels). The sample is its own, so a rare subgroup has one."""

    sums: np.ndarray
    weight: float
    sample: Sample

    @property
    def means(self) -> np.ndarray:
        return self.sums / self.weight

    def plus(self, other: "Subgroup") -> "Subgroup":
        return Subgroup(*map(operator.add, self, other))


Subgroups = dict[tuple[float, ...], Subgroup]


def check_count(n_subgroups: int) -> None:
    if n_subgroups > MOST_SUBGROUPS:
        raise ElorError(
            f"by gives more than {MOST_SUBGROUPS} subgroups, one for each combination of values. "
            "Split by fewer columns, or use at for a number with many values."
        )


def held_at(X: np.ndarray, features: np.ndarray, state: np.ndarray) -> np.ndarray:
    if not len(features):
        return X
    dense = dense_part(X).astype(np.float64)
    dense[:, features] = state
    return with_bags(dense, bags_of(X))


def subgroup_sums(
    model: Any,
    variables: Sequence[Covariate],
    splits: Sequence[Covariate],
    features: np.ndarray,
    states: Sequence[np.ndarray],
    room: int,
    rows: Selection,
) -> Subgroups:
    """With `features` held at each of the `states`. The samples together have `room` rows."""
    keys, index = np.empty((min(len(rows), 1), 0)), np.zeros(len(rows), int)
    for variable in splits:
        values, own = np.unique(_keys(variable, rows.X), return_inverse=True)
        pairs, index = np.unique(index * len(values) + own, return_inverse=True)
        keys = np.column_stack([keys[pairs // len(values)], values[pairs % len(values)]])
    check_count(len(keys))
    found, whole = {}, rows.sample(model.settings.seed)
    for place, key in enumerate(keys.tolist()):
        some = whole[index == place]
        each = (replace(some, X=held_at(some.X, features, state)) for state in states)
        sums = np.array([effect_sums(model, variables, held)[0] for held in each])
        found[tuple(key)] = Subgroup(sums, some.weights.sum(), some)
    return merged(room, found, {})


def merged(room: int, left: Subgroups, right: Subgroups) -> Subgroups:
    """Each sample keeps the rows with the least draws, which chunking cannot change."""
    both = left | {key: left[key].plus(own) if key in left else own for key, own in right.items()}
    check_count(len(both))
    most = min(_SAMPLED, room // max(1, len(both)))
    return {
        key: own._replace(sample=own.sample[np.argsort(own.sample.draw)[:most]])
        for key, own in both.items()
    }


def _keys(variable: Covariate, X: np.ndarray) -> np.ndarray:
    """Each row's number, or the place of its category."""
    values = X[:, variable.features]
    if not variable.labels:
        is_missing = np.isnan(values[:, 0]) | values[:, 1:].any(axis=1)
        return np.where(is_missing, UNKNOWN, values[:, 0])
    keys = np.full(len(values), UNKNOWN)
    for place, state in enumerate(variable.states):
        keys[((values == state) | (np.isnan(values) & np.isnan(state))).all(axis=1)] = place
    return keys
