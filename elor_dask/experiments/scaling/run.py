"""Run a scaling experiment: measure each cell that its folder lacks, and store it at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes
from distributed import Client

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.faults import Fault, is_bad_input
from elor_dask.execution.progress import Listener
from elor_dask.execution.waiting import workers_of
from elor_dask.experiments.records import RunFolder, run_to_resume, started
from elor_dask.experiments.scaling.data import Data
from elor_dask.experiments.scaling.measuring import Bench
from elor_dask.experiments.scaling.outputs import write_outputs
from elor_dask.experiments.scaling.plan import Plan, Point, Request
from elor_dask.experiments.scaling.presets import KIND, SIZES, SWEEPS
from elor_dask.experiments.scaling.schedule import (
    Batch,
    batches,
    check_disk,
    disk_bytes,
    estimate_seconds,
)
from elor_dask.experiments.scaling.workers import describe_workers
from elor_dask.store.moving import remove
from elor_dask.store.reading import absolute
from elor_dask.store.workspace import workspace

Results = dict[Point, dict[str, Any]]


@dataclass(frozen=True)
class Scaling:
    """`data` is the user's own. Synthetic stores go in `scratch`, or else beside `out`."""

    client: Client
    out: str
    request: Request
    say: Callable[[str], None]
    data: Data | None = None
    scratch: str | None = None

    def preview(self, *, resume: bool, overwrite: bool) -> tuple[Plan, Results, list[Batch]]:
        """Say what `run` would do. Returns the plan, what is known of it, and the work left."""
        n_workers, settings = len(workers_of(self.client)), self._settings()
        plan = self.request.plan(n_workers)
        earlier = run_to_resume(self.out, KIND, settings, resume=resume, overwrite=overwrite)
        known = _results(earlier) if earlier else {}
        work = batches(plan.keys() - known.keys())
        self._announce(plan, work, estimate_seconds(work, n_workers, not self.data))
        return plan, known, work

    def run(self, *, resume: bool, overwrite: bool) -> list[Point]:
        """Returns the points that cannot be fitted, of which it has warned."""
        plan, known, work = self.preview(resume=resume, overwrite=overwrite)
        with workspace(
            self._scratch_path(), Listener()
        ) as scratch:  # also clears up after a killed run
            check_disk(scratch.folder, self._disk_bytes(work))
            with started(
                self.out, KIND, self._settings(), resume=resume, overwrite=overwrite
            ) as folder:
                for point in plan.keys() & known.keys():
                    _store(folder, point, plan[point], known[point])
                failed = self._measure(folder, plan, work, scratch.folder)
                write_outputs(folder)
        return failed

    def _settings(self) -> dict[str, Any]:
        synthetic = f"synthetic, in {self.scratch}" if self.scratch else "synthetic"
        return {
            "data": self.data.identity() if self.data else synthetic,
            "workers": describe_workers(self.client),
            "release": __version__,
        }

    def _disk_bytes(self, work: list[Batch]) -> int:
        return 0 if self.data else disk_bytes(work)

    def _scratch_path(self) -> str:
        out = absolute(self.out)
        return f"{absolute(self.scratch)}/{out.rpartition('/')[2]}" if self.scratch else out

    def _announce(self, plan: Plan, work: list[Batch], seconds: float) -> None:
        for sweep in SWEEPS:
            if points := [point for point, sweeps in plan.items() if sweep in sweeps]:
                self.say(f"Sweep of {sweep}: {_describe(points)}")
        left, needed = sum(len(batch.points) for batch in work), self._disk_bytes(work)
        time = f"{seconds:.0f} seconds" if seconds < 100 else f"{seconds / 60:,.0f} minutes"
        self.say(
            f"{left:,} of {len(plan):,} fits to measure, in roughly {time}"
            + (f", with {format_bytes(needed)} of disk for synthetic data." if needed else ".")
        )

    def _measure(self, folder: RunFolder, plan: Plan, work: list[Batch], at: str) -> list[Point]:
        bench, failed = Bench(self.client), []
        total, done = sum(len(batch.points) for batch in work), 0
        for index, batch in enumerate(work):
            with self._data_for(batch, f"{at}/{index}.zarr") as data:
                for point in batch.points:
                    done += 1
                    try:
                        result = bench.measure(point, data)
                    except ElorError as error:
                        if not is_bad_input(error):
                            raise
                        warn(f"Skipped {point}. {error}")
                        failed.append(point)
                        continue
                    _store(folder, point, plan[point], result)
                    self.say(f"[{done}/{total}] {point}: {result['fit_seconds']:.1f} s")
        return failed

    @contextmanager
    def _data_for(self, batch: Batch, path: str) -> Iterator[Data]:
        if self.data:
            yield self.data
            return
        self.say(f"Writing {batch.n_rows:,} x {batch.shape.features:,} synthetic rows.")
        try:
            data = Data.synthetic(path, batch.shape, batch.n_rows)
        except Fault as fault:
            fault.add_note("--scratch names another place for the synthetic data.")
            raise
        yield data
        remove(path)


def _results(folder: RunFolder) -> Results:
    """By point, since what one sweep has measured serves every other.

    A cell that lost a worker has a wrong time and peak, so it is measured again.
    """
    return {
        Point(**{name: value for name, value in cell.items() if name != "sweep"}): result
        for cell, result in folder.cells()
        if not result["restarts"]
    }


def _store(folder: RunFolder, point: Point, sweeps: list[str], result: dict[str, Any]) -> None:
    """Also under the sweeps of earlier runs, whose result this one replaces."""
    for sweep in SWEEPS:
        if sweep in sweeps or folder.has(point.cell(sweep)):
            folder.put(point.cell(sweep), result)


def _describe(points: list[Point]) -> str:
    values = {size: sorted({getattr(point, size) for point in points}) for size in SIZES}
    sizes = [
        f"{' / '.join(f'{value:,}' for value in found)} {size}"
        for size, found in values.items()
        if any(found)
    ]
    return f"{', '.join(sizes)}; {', '.join(dict.fromkeys(point.method for point in points))}"
