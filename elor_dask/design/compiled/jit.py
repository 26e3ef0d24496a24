"""How kernels are compiled and called."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache

_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


class _ForgivingCache(FunctionCache):
    """A cache that is full, damaged or somebody else's only costs a compilation."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def _compiler(*liberties: str) -> Callable[[Callable[..., Any]], Any]:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(liberties)}

    def compiled(function: Callable[..., Any]) -> Any:
        # numba's cache notices a change in a kernel's own file, but not in those that it calls.
        function.__qualname__ += f"_{_SOURCES:08x}"
        kernel = numba.njit(**options)(function)
        with suppress(RuntimeError):  # no folder can be written to
            kernel._cache = _ForgivingCache(function)
        return kernel

    return compiled


# Neither assumes that values are finite: NaN marks a missing cell, and a wild step may overflow.
in_order = _compiler("contract")
any_order = _compiler("contract", "reassoc")  # lets a sum be split over the lanes of a vector


def given(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    """An argument in one fixed form, since numba compiles anew for each layout and flag."""
    view = np.require(np.asarray(values, dtype), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view
