"""A stage's result as bytes, and back, without pickle.

The bytes are an .npz file, whose checksums reveal damage. It holds the arrays, and a JSON outline
of what they sit in. Reading fills the fields of this package's own records, and calls none of their
methods.
"""

import io
import json
import sys
from collections import Counter
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter)}


def to_bytes(value: Any) -> bytes:
    """Raises TypeError for a value that could not be read back as it is."""
    arrays: dict[str, Any] = {}
    outline = json.dumps(_outline(value, arrays)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, outline=np.frombuffer(outline, np.uint8), **arrays)
    return buffer.getvalue()


def from_bytes(content: bytes) -> Any:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return _value(json.loads(arrays["outline"].tobytes()), arrays)


def _outline(value: Any, arrays: dict[str, Any]) -> Any:
    """A plain value stands for itself, and any other becomes [tag, *parts]."""
    kind = type(value)

    def each(items: Any) -> list[Any]:
        return [_outline(item, arrays) for item in items]

    if value is None or kind in (bool, int, float, str):
        return value
    if kind is np.ndarray and value.dtype == object:
        return ["objects", value.shape, each(value.flat)]
    if kind is np.ndarray or isinstance(value, np.generic):
        arrays[name := f"array{len(arrays)}"] = np.asarray(value)
        return ["array" if kind is np.ndarray else "scalar", name]
    if kind in _SEQUENCES.values():
        return [kind.__name__, each(value)]
    if kind in _MAPPINGS.values():
        return [kind.__name__, each(value), each(value.values())]
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _record_type(name) is kind:
        if isinstance(value, Enum):
            return ["record", name, [value.name]]
        parts = [getattr(value, f.name) for f in fields(value)] if is_dataclass(value) else value
        return ["record", name, each(parts)]
    raise TypeError(f"a {name} cannot be saved")


def _record_type(name: str) -> Any:
    """A dataclass, named tuple or enumeration of ours, from a module that is already loaded."""
    module, _, qualified = name.partition(":")
    kind = vars(sys.modules[module]).get(qualified) if module in sys.modules else None
    if not (isinstance(kind, type) and kind.__module__.startswith("elor_dask.")):
        return None
    return kind if issubclass(kind, tuple | Enum) or is_dataclass(kind) else None


def _value(outline: Any, arrays: Any) -> Any:
    def each(items: list[Any]) -> list[Any]:
        return [_value(item, arrays) for item in items]

    match outline:
        case None | bool() | int() | float() | str():
            return outline
        case ["array", name]:
            return arrays[name]
        case ["scalar", name]:
            return arrays[name][()]
        case ["objects", shape, items]:
            return np.fromiter(each(items), object, len(items)).reshape(shape)
        case [tag, items] if tag in _SEQUENCES:
            return _SEQUENCES[tag](each(items))
        case [tag, keys, values] if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(zip(each(keys), each(values), strict=True)))
        case ["record", name, parts] if kind := _record_type(name):
            return _record(kind, each(parts))
    raise ValueError(f"{outline[:2]} is not part of a stage's result")


def _record(kind: Any, parts: list[Any]) -> Any:
    if issubclass(kind, Enum):
        return kind[parts[0]]
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts)
    record = object.__new__(kind)
    for item, part in zip(fields(kind), parts, strict=True):
        object.__setattr__(record, item.name, part)
    return record
