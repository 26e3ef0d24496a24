"""The order of the work, and the time and disk that it will take."""

import os
import shutil
from collections.abc import Iterable
from itertools import groupby

from dask.utils import format_bytes

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import block_rows
from elor_dask.experiments.scaling.plan import Point
from elor_dask.experiments.scaling.presets import ADDITIVE, PEER
from elor_dask.store.reading import is_local

_SPARE_BYTES = 100_000_000
# Rough costs of a cell's reads, fit and prediction: fixed seconds, and then nanoseconds of one core
# for each stored value, for each row and level, and for each row and landmark.
_COSTS = {
    "elor": (1.5, 60, 200, 50),
    "incremental": (1.0, 45, 130, 50),
    "single": (0.5, 55, 60, 30),
    PEER: (0.5, 40, 400, 0),
    ADDITIVE: (50.0, 100, 8000, 0),  # most of the fixed part goes into choosing the terms
}
_WRITE_NANOSECONDS = 50

PointBatch = list[Point]  # points that each read the first rows of the same synthetic store


def batches(points: Iterable[Point]) -> list[PointBatch]:
    """Order the points by store. Methods take turns within it, so that noise affects all alike.

    dask-ml comes last, on stores that are written again, because what it imports stays in the
    workers and would count as the memory of every later cell.
    """

    def store(point: Point) -> tuple[bool, int, int, bool]:
        return point.method == PEER, point.features, point.levels, point.landmarks > 0

    ordered = sorted(points, key=lambda point: (store(point), point.repeat, point))
    return [list(batch) for _, batch in groupby(ordered, store)]


def largest(batch: PointBatch) -> Point:
    return max(batch, key=lambda point: point.rows)


def estimate_seconds(work: list[PointBatch], n_workers: int, synthetic: bool) -> float:
    values = sum(point.rows * point.features for point in map(largest, work)) if synthetic else 0
    writing = 1e-9 * _WRITE_NANOSECONDS * values / n_workers
    return writing + sum(_seconds(point) for batch in work for point in batch)


def _seconds(point: Point) -> float:
    fixed, value, level, landmark = _COSTS[point.method]
    row = value * point.features + level * point.levels + landmark * point.landmarks
    blocks = -(-point.rows // block_rows(point.features, 4))
    busy = 1 if point.method == PEER else min(point.workers, blocks)
    return fixed + 1e-9 * row * point.rows / busy


def disk_bytes(work: list[PointBatch]) -> int:
    """The size of the largest synthetic store, uncompressed, as random numbers hardly compress."""
    return max((point.rows * (4 * point.features + 2) for point in map(largest, work)), default=0)


def check_disk(folder: str, needed: int) -> None:
    if not needed or not is_local(folder):  # an object store does not report its free space
        return
    if (free := shutil.disk_usage(folder).free) < needed + _SPARE_BYTES:
        raise ElorError(
            f"The synthetic data needs {format_bytes(needed + _SPARE_BYTES)}, and "
            f"{os.path.dirname(folder)} has {format_bytes(free)} free. Free some space, name "
            "another place (--scratch), or sweep over fewer rows."
        )
