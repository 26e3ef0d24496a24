"""Parts of a large matrix's inverse, by preconditioned conjugate gradients."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

_TOL = 1e-4  # of a variance, as the preconditioner estimates what is still missing

Product = Callable[[np.ndarray], np.ndarray]  # of (..., members, parameters)


def inverse_among(
    times: Product, roughly_inverse: Product, free: np.ndarray, index: np.ndarray, most: int
) -> np.ndarray | None:
    """(members, index, index), or None if `most` products do not get there."""
    units = np.zeros((len(index), *free.shape))
    units[np.arange(len(index)), :, index] = free[:, index].T
    for solution, residual, size in islice(_iterates(times, roughly_inverse, units), most):
        if (size[..., 0] <= _TOL * solution[np.arange(len(index)), :, index]).all():
            # With the residuals' part, the error of every entry is of second order.
            inverse = solution[..., index] + np.einsum("imp,jmp->imj", residual, solution)
            inverse = inverse.swapaxes(0, 1)
            return (inverse + inverse.swapaxes(1, 2)) / 2
    return None


def solve(
    times: Product, roughly_inverse: Product, vectors: np.ndarray, tol: float, most: int
) -> np.ndarray:
    """The inverse times the vectors, to a relative `tol`, or as far as `most` products get."""
    for solution, _, size in islice(_iterates(times, roughly_inverse, vectors), most):
        if (size <= tol**2 * _dot(solution, vectors)).all():
            break
    return solution


def _iterates(
    times: Product, roughly_inverse: Product, vectors: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """After each product: the solution, its residual, and about that one's squared size."""
    solution, residual, direction = np.zeros_like(vectors), vectors, roughly_inverse(vectors)
    size = _dot(residual, direction)
    while True:
        product = times(direction)
        length = _ratio(size, _dot(direction, product))
        solution, residual = solution + length * direction, residual - length * product
        rough = roughly_inverse(residual)
        size, before = _dot(residual, rough), size
        yield solution, residual, size
        direction = rough + _ratio(size, before) * direction


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("...p,...p->...", left, right)[..., None]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
