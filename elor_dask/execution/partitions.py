"""The partitions of a Dask DataFrame or Series, which stay the same however it is computed."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from elor_dask.execution.cluster import watched
from elor_dask.execution.on_demand import dask, is_loaded

if TYPE_CHECKING:
    from dask.delayed import Delayed

# Dask's names for the steps that give the same rows in the same order whenever they are run.
_REPEATABLE = {
    *("ReadParquet", "ArrowStringConversion", "Projection", "Index", "Drop", "Assign", "AsType"),
    *("Filter", "DropnaFrame", "Binop", "Invert", "Isin", "IsNa", "NotNull"),
}


def is_lazy_frame(data: Any) -> bool:
    """Whether this is a Dask DataFrame or Series, without the slow import of either."""
    return is_loaded() and dask.is_dask_collection(data) and hasattr(data, "map_partitions")


def partitions(frame: Any) -> list[Delayed]:
    """One for each of the frame's `npartitions`.

    Dask's optimiser would join small files, in groups that depend on the columns asked for. It
    would also give X and y each a copy of a shuffle or merge that they share, and the copies may
    put the rows in different orders. So all that it may do is to leave columns of Parquet unread.
    """
    steps = ({kind.__name__ for kind in type(step).__mro__} for step in frame.expr.walk())
    if all(kinds & _REPEATABLE for kinds in steps):
        simpler = frame.simplify()
        frame = simpler if simpler.npartitions == frame.npartitions else frame
    return watched(partial(frame.to_delayed, optimize_graph=False))  # a sort computes its bounds


def partition_lengths(frame: Any) -> list[int]:
    count = dask.delayed(len, name="count", pure=False)
    return list(watched(partial(dask.compute, *map(count, partitions(frame.index)))))
