"""JSON that any reader accepts. Numbers that are not finite are spelt as text, as zarr does."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


def dumps(value: Any, indent: int | None = None) -> bytes:
    return f"{json.dumps(plain(value), allow_nan=False, indent=indent)}\n".encode()


def loads(content: bytes) -> Any:
    return _restored(json.loads(content))


def as_read(value: Any) -> Any:
    """The value as it comes back from a file: with lists for tuples, and Python's own numbers."""
    return loads(dumps(value))


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item) for item in value]
    return float(value) if value in _NOT_FINITE else value
