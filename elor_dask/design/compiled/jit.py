"""How routines are compiled and called."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def _compiler(*liberties: str) -> Callable[[Callable[..., Any]], Any]:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(liberties)}

    def compiled(function: Callable[..., Any]) -> Any:
        # numba's cache notices a change in a routine's own file, but not in those that it calls.
        function.__qualname__ += f"_{_SOURCES:08x}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no folder can be written to, as in a read-only container
            return numba.njit(**options)(function)

    return compiled


# Neither assumes that values are finite: NaN marks a missing cell, and a wild step may overflow.
in_order = _compiler("contract")
any_order = _compiler("contract", "reassoc")  # lets a sum be split over the lanes of a vector


def given(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    """An argument in one fixed form, since numba compiles anew for each layout and flag."""
    view = np.require(np.asarray(values, dtype), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view
