"""The order of the work, and the time and disk that it will take."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from dask.utils import format_bytes

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import block_rows
from elor_dask.experiments.scaling.data import Shape
from elor_dask.experiments.scaling.plan import Point
from elor_dask.experiments.scaling.presets import PEER
from elor_dask.store.reading import is_local

_SPARE_BYTES = 100_000_000
# Rough: seconds for a cell, and core nanoseconds for each stored value, each row and level, and
# each row and landmark. They cover the reads, the fit and the prediction.
_COSTS = {
    "elor": (1.5, 60, 200, 50),
    "incremental": (6.0, 50, 150, 50),
    "single": (0.5, 55, 60, 30),
    PEER: (0.5, 40, 400, 0),
}
_WRITE_NANOSECONDS = 50


@dataclass(frozen=True)
class Batch:
    """Points that are measured on one store, of which each takes the first rows."""

    shape: Shape
    points: list[Point]

    @property
    def n_rows(self) -> int:
        return max(point.rows for point in self.points)


def batches(points: Iterable[Point]) -> list[Batch]:
    """One store at a time, with methods and repeats taking turns so that noise hits all alike.

    The peer comes last, on stores written again: what it imports stays in the workers, and would
    count as the memory of every later cell.
    """

    def store(point: Point) -> tuple[bool, Shape]:
        return point.method == PEER, Shape.of(point)

    ordered = sorted(points, key=lambda point: (store(point), point.repeat, point))
    return [Batch(shape, list(group)) for (_, shape), group in groupby(ordered, store)]


def estimate_seconds(work: list[Batch], n_workers: int, synthetic: bool) -> float:
    values = sum(batch.n_rows * batch.shape.features for batch in work) if synthetic else 0
    writing = 1e-9 * _WRITE_NANOSECONDS * values / n_workers
    return writing + sum(_seconds(point) for batch in work for point in batch.points)


def _seconds(point: Point) -> float:
    fixed, value, level, landmark = _COSTS[point.method]
    row = value * point.features + level * point.levels + landmark * point.landmarks
    blocks = -(-point.rows // block_rows(point.features, 4))
    busy = 1 if point.method == PEER else min(point.workers, blocks)
    return fixed + 1e-9 * row * point.rows / busy


def disk_bytes(work: list[Batch]) -> int:
    return max((batch.shape.store_bytes(batch.n_rows) for batch in work), default=0)


def check_disk(folder: str, needed: int) -> None:
    """An object store has no size to ask for."""
    if (
        needed
        and is_local(folder)
        and (free := shutil.disk_usage(folder).free) < needed + _SPARE_BYTES
    ):
        raise ElorError(
            f"The synthetic data needs {format_bytes(needed + _SPARE_BYTES)}, and "
            f"{os.path.dirname(folder)} has {format_bytes(free)} free. Free some space, name "
            "another place (--scratch), or sweep over fewer rows."
        )
