"""A fit's checkpoint: the result of each stage, filed under a hash of all that went into it.

A fit is a function of its settings and of its stages' results, so a resumed fit simply starts again
and finds those results here. If a stage's inputs differ, as they may when another machine rounds
differently, it finds no result and computes one.
"""

import io
import pickle
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from functools import reduce
from types import SimpleNamespace
from typing import Any, TypeVar

import google_crc32c
import numpy as np

from elor_dask.core.errors import warn
from elor_dask.execution.on_demand import tokenize
from elor_dask.execution.progress import Listener
from elor_dask.store.moving import write_file
from elor_dask.store.reading import list_files, locate, reaching

T = TypeVar("T")
_CHECKSUM_BYTES = 4
_CONTAINERS = {
    "collections.Counter",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
}


class Journal:
    def __init__(self, folder: str, listener: Listener) -> None:
        self._folder, self._listener, self._earlier = folder, listener, set(list_files(folder))

    def cached(self, name: str, inputs: Any, compute: Callable[[], T]) -> T:
        """The result that an earlier run saved for the same inputs, or else a new one."""
        file = f"{tokenize(name, inputs)}.stage"
        url = f"{self._folder}/{file}"
        if file in self._earlier:
            fs, inner = locate(url)
            try:
                result = _decoded(fs.cat_file(inner))
            except Exception:  # damage shows in many ways, and all have one cure
                warn(f"The checkpoint of the stage {name!r} is damaged, so it is computed again.")
            else:
                self._listener.replayed(name)
                return result
        result = compute()
        with reaching(self._folder):
            write_file(url, *_encoded(result))
        return result


def _encoded(result: Any) -> list[Any]:
    """A pickle and its checksum, in pieces. The first pass's sample is too large to copy."""
    written: list[Any] = []
    pickle.dump(result, SimpleNamespace(write=written.append), protocol=5)
    pieces = [np.frombuffer(pickle.PickleBuffer(piece).raw(), np.uint8) for piece in written]
    return [*pieces, reduce(google_crc32c.extend, pieces, 0).to_bytes(_CHECKSUM_BYTES)]


def _decoded(content: bytes) -> Any:
    pickled, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    if google_crc32c.value(pickled) != int.from_bytes(checksum):
        raise pickle.UnpicklingError("the checksum is wrong")
    return _RecordUnpickler(io.BytesIO(pickled)).load()


class _RecordUnpickler(pickle.Unpickler):
    """Builds only arrays, containers and our own records, since others may write to the folder."""

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _CONTAINERS:
            return super().find_class(module, name)
        ours = module.startswith("elor_dask.") and "__" not in module and "." not in name
        kind = super().find_class(module, name) if ours else None
        is_record = isinstance(kind, type) and (
            is_dataclass(kind) or issubclass(kind, tuple | Enum)
        )
        if is_record and kind.__module__ == module:
            return kind
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a stage's result")
