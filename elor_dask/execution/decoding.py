"""zarr arrays as xarray reads them: unpacked, with NaN for missing values, and with rows first.

xarray does the decoding. It is imported only for an array whose attributes call for that.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore

from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.chunks import read_chunks
from elor_dask.execution.faults import Fault, remote_failures

_MARKERS = ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
CODING_ATTRIBUTES = (*_MARKERS, *_PACKING)


@dataclass(frozen=True)
class Decoded:
    """A view of `stored`, which `read_rows` reads. Its shape and type are those after decoding."""

    stored: zarr.Array
    coding: dict[str, Any]
    transposed: bool
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape[:: -1 if self.transposed else 1]

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.stored.chunks[:: -1 if self.transposed else 1]

    @property
    def ndim(self) -> int:
        return self.stored.ndim


Stored = zarr.Array | Decoded


def undecoded(array: Any) -> Any:
    return array.stored if isinstance(array, Decoded) else array


def decoded(array: zarr.Array, transposed: bool = False) -> Stored:
    """A view of the array if it must be decoded or transposed, and otherwise the array itself."""
    try:
        coding = _coding(array)
        dtype = decode(np.zeros(1, array.dtype), coding).dtype
    except (ValueError, TypeError, struct.error) as error:
        raise ElorError(
            f"xarray cannot decode {array.store_path} by its attributes ({error}). Correct them."
        ) from error
    return Decoded(array, coding, transposed, dtype) if coding or transposed else array


def decode(values: np.ndarray, coding: dict[str, Any]) -> np.ndarray:
    if not coding:
        return values
    import xarray

    data = xarray.Dataset({"values": (("row", "column", "layer")[: values.ndim], values, coding)})
    return xarray.decode_cf(data, decode_times=False, decode_timedelta=False)["values"].to_numpy()


def dimensions_of(array: Any) -> tuple[Any, ...]:
    """The names of the dimensions of a zarr or xarray array, or none if it does not name them."""
    if not isinstance(array, zarr.Array):
        return tuple(getattr(array, "dims", ()))
    names: Any = getattr(array.metadata, "dimension_names", None)
    return tuple(names or array.attrs.get("_ARRAY_DIMENSIONS") or ())  # type: ignore[arg-type]


def is_transposed(dimensions: Sequence[Any], rows: Sequence[Any]) -> bool | None:
    """Whether a matrix has its rows second, by the names that they may have. None if unknown."""
    if len(dimensions) != 2:
        return False
    for name in (*rows, "row"):
        if name in dimensions:
            return name != dimensions[0]
    return dimensions[0] == "feature" if "feature" in dimensions else None


def marks_missing(array: zarr.Array) -> bool:
    """Whether the array says that some value stands for a missing one."""
    return any(name in array.attrs for name in _MARKERS) or _fill_marker(array) not in (None, 0)


def read_rows(array: Any, start: int, stop: int) -> np.ndarray:
    """Rows of a zarr array, with an error that says where a damaged chunk is."""
    view, array = array, undecoded(array)
    if isinstance(view, Decoded) and not view.transposed:
        return decode(read_rows(array, start, stop), view.coding)
    try:
        if isinstance(view, Decoded):
            return decode(array[:, start:stop], view.coding).T
        if (rows := read_chunks(array, start, stop)) is not None:
            return rows
        # Unlimited, zarr would decode ten chunks at once, each perhaps far taller than the block.
        width = array.chunks[1] if array.ndim == 2 and array.chunks[0] > stop - start else None
        if width is None or width >= array.shape[1]:
            return np.asarray(array[start:stop])
        columns = range(0, array.shape[1], width)
        return np.hstack([array[start:stop, first : first + width] for first in columns])
    except (MemoryError, Fault):
        raise
    except Exception as error:  # object stores raise their own kinds
        problem = (
            f"Rows {start:,} to {stop - 1:,} of the array {array.basename!r} in {array.store} "
            f"cannot be read ({error})."
        )
        if isinstance(error, ValueError | RuntimeError):
            cure = "The store is damaged: restore it or write it again."
            raise ElorError(f"{problem} {cure}") from error
        if isinstance(array.store, FsspecStore):
            with remote_failures(array.store_path):
                raise
        raise Fault(f"{problem} Check that the store can be reached.") from error


def _fill_marker(array: zarr.Array) -> Any:
    """In format 2, xarray keeps `_FillValue` as the array's fill value."""
    return array.fill_value if array.metadata.zarr_format == 2 and dimensions_of(array) else None


def _coding(array: zarr.Array) -> dict[str, Any]:
    attributes: dict[str, Any] = dict(array.attrs)
    coding = {n: attributes[n] for n in CODING_ATTRIBUTES if attributes.get(n) is not None}
    if attributes.get("dtype") == "bool":
        coding["dtype"] = "bool"
    if array.dtype.kind == "f" and isinstance(coding.get("_FillValue"), str):
        from xarray.backends.zarr import FillValueCoder

        coding["_FillValue"] = FillValueCoder.decode(coding["_FillValue"], array.dtype)
    if (fill := _fill_marker(array)) is not None and "_FillValue" not in coding:
        if fill != 0 or coding.keys() & _PACKING:
            coding["_FillValue"] = fill
        elif not coding and array.dtype.kind != "b":
            warn(
                f"{array.store_path} has the fill value 0, which is zarr's default, so its zeros "
                "are read as values, though xarray takes them for missing. If they are missing, "
                "give the array the attribute missing_value=0; if not, the fill value None."
            )
    # NaN is missing already.
    return {name: value for name, value in coding.items() if value == value}
