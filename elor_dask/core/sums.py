"""What a pass sums over the rows for each member, and the products that build it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np


class Order(IntEnum):
    """How much to compute. Each includes the ones before it."""

    GRADIENT = 1
    HESSIAN = 2
    MEAT = 3  # the summed outer products of the rows' gradients, for sandwich errors


def add_known(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    return None if left is None or right is None else left + right


@dataclass
class Sums:
    """Per member: the loss, its gradient, and on request its Hessian and meat."""

    value: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray | None = None
    meat: np.ndarray | None = None

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.value + other.value,
            self.gradient + other.gradient,
            add_known(self.hessian, other.hessian),
            add_known(self.meat, other.meat),
        )

    def __iadd__(self, other: "Sums") -> "Sums":
        """For sums that had the same `Order`."""
        for name, total in vars(self).items():
            if total is not None:
                total += getattr(other, name)
        return self

    @classmethod
    def stacked(cls, members: list["Sums"]) -> "Sums":
        fields = zip(*(vars(sums).values() for sums in members), strict=True)
        found: list[Any] = [None if each[0] is None else np.concatenate(each) for each in fields]
        return cls(*found)

    def packed(self) -> "Sums":
        """With half of each symmetric matrix. They still add up, in half the memory."""
        lower = np.tri(self.gradient.shape[1], dtype=bool)
        return self._with_matrices(lambda matrices: np.array([one[lower] for one in matrices]))

    def unpacked(self) -> "Sums":
        index = np.arange(self.gradient.shape[1])
        down, across = np.maximum.outer(index, index), np.minimum.outer(index, index)
        places = down * (down + 1) // 2 + across
        return self._with_matrices(lambda halves: halves.take(places, axis=1))

    def _with_matrices(self, change: Callable[[np.ndarray], np.ndarray]) -> "Sums":
        changed = (None if one is None else change(one) for one in (self.hessian, self.meat))
        return Sums(self.value, self.gradient, *changed)


def weighted_grams(Z: np.ndarray, weights: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Z' diag(w) Z for each row w of `weights`."""
    grams = np.empty((len(weights), Z.shape[1], Z.shape[1]), dtype)
    scaled = np.empty_like(Z)
    for gram, w in zip(grams, weights.astype(Z.dtype, copy=False), strict=True):
        if 2 * np.count_nonzero(w) < len(w):  # as with a hinge, which few rows are near
            gram[:] = weighted_grams(Z[w != 0], w[None, w != 0], dtype)[0]
        elif w.min(initial=0) >= 0:  # the symmetric product takes half the work
            np.multiply(Z, np.sqrt(w)[:, None], out=scaled)
            np.matmul(scaled.T, scaled, out=gram)
        else:
            gram[:] = (Z * w[:, None]).T @ Z
    return grams


def join_blocks(coefs: np.ndarray, cross: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Symmetric matrices from their (p, p), (width, p) and (width, width) parts."""
    n_members, width, p = cross.shape
    whole = np.empty((n_members, p + width, p + width))
    whole[:, :p, :p], whole[:, p:, p:] = coefs, thresholds
    whole[:, p:, :p], whole[:, :p, p:] = cross, cross.swapaxes(1, 2)
    return whole
