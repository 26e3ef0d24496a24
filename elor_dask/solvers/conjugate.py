"""A few rows and columns of a large matrix's inverse, by preconditioned conjugate gradients."""

from collections.abc import Callable

import numpy as np

_TOL = 1e-4  # of a variance, as the preconditioner estimates what is still missing

Product = Callable[[np.ndarray], np.ndarray]  # of (directions, members, parameters)


def inverse_among(
    times: Product, roughly_inverse: Product, free: np.ndarray, index: np.ndarray, most: int
) -> np.ndarray | None:
    """(members, index, index), or None if `most` products do not get there."""
    residual = np.zeros((len(index), *free.shape))
    residual[np.arange(len(index)), :, index] = free[:, index].T
    solution, direction = np.zeros_like(residual), roughly_inverse(residual)
    size = _dot(residual, direction)
    for _ in range(most):
        product = times(direction)
        length = _ratio(size, _dot(direction, product))
        solution += length * direction
        residual -= length * product
        rough = roughly_inverse(residual)
        size, before = _dot(residual, rough), size
        if (size[..., 0] <= _TOL * solution[np.arange(len(index)), :, index]).all():
            # With the residuals' part, the error of every entry is of second order.
            inverse = solution[..., index] + np.einsum("imp,jmp->imj", residual, solution)
            inverse = inverse.swapaxes(0, 1)
            return (inverse + inverse.swapaxes(1, 2)) / 2
        direction = rough + _ratio(size, before) * direction
    return None


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("dmp,dmp->dm", left, right)[..., None]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
