"""What an update needs, as one array of numbers. The header says where each part of it lies."""

import math
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from elor_dask.core.information import Information
from elor_dask.core.moments import Moments
from elor_dask.model.past import PastLoss, PastRows

MOST_NUMBERS = 25_000_000  # 200 MB; a store goes without more
_RECORDS = {
    "features": Moments,
    "columns": Moments,
    "members": PastLoss,
    "single": PastLoss,
    "hessian": Information,
    "meat": Information,
}
_SYMMETRIC = "block"  # only its lower triangle is kept
_TYPES = {"index": np.intp, "fitted": bool, "two_valued": bool, "has_missing": bool}


def flattened(past: PastRows | None) -> tuple[np.ndarray | None, dict[str, Any] | None]:
    """The numbers, and the `start` and `shape` of each part. Neither, if it cannot be stored."""
    if past is None or (past.members and not isinstance(past.members.hessian, Information)):
        return None, None
    pieces: list[np.ndarray] = []

    def place(name: str, value: Any) -> dict[str, Any]:
        if is_dataclass(value):
            return {key: place(key, own) for key, own in vars(value).items() if own is not None}
        value, start = np.asarray(value, float), sum(map(len, pieces))
        kept = value[..., np.tri(value.shape[-1], dtype=bool)] if name == _SYMMETRIC else value
        pieces.append(kept.ravel())
        return {"start": start, "shape": list(value.shape)}

    parts = place("", past)
    return (
        (np.concatenate(pieces), parts) if sum(map(len, pieces)) <= MOST_NUMBERS else (None, None)
    )


def unflattened(numbers: np.ndarray, parts: dict[str, Any]) -> PastRows:
    def part(name: str, place: dict[str, Any]) -> Any:
        if name in _RECORDS:
            return _RECORDS[name](**{key: part(key, own) for key, own in place.items()})
        rest, shape = numbers[place["start"] :], place["shape"]
        if name != _SYMMETRIC:
            return rest[: math.prod(shape)].reshape(shape).astype(_TYPES.get(name, float))[()]
        rows, columns = np.tril_indices(shape[-1])
        half = rest[: math.prod(shape[:-2]) * len(rows)].reshape(*shape[:-2], len(rows))
        whole = np.empty(shape)
        whole[..., rows, columns] = whole[..., columns, rows] = half
        return whole

    return PastRows(**{name: part(name, place) for name, place in parts.items()})
