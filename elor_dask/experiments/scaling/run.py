"""Run a scaling experiment: measure each cell that its folder lacks, and store it at once."""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from dask.utils import format_bytes
from distributed import Client
from matplotlib.figure import Figure

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.faults import Fault, is_bad_input
from elor_dask.execution.progress import Listener
from elor_dask.execution.waiting import workers_of
from elor_dask.experiments.records import RunFolder, load_experiment, run_to_resume, started
from elor_dask.experiments.scaling import schedule
from elor_dask.experiments.scaling.charts import draw_run
from elor_dask.experiments.scaling.curves import curves_of, markdown_table
from elor_dask.experiments.scaling.data import SweepData
from elor_dask.experiments.scaling.measuring import Benchmark
from elor_dask.experiments.scaling.plan import Plan, Point, SweepRequest
from elor_dask.experiments.scaling.presets import KIND, SIZES, SWEEPS
from elor_dask.experiments.scaling.schedule import PointBatch
from elor_dask.experiments.scaling.workers import describe_workers
from elor_dask.store.moving import remove
from elor_dask.store.reading import absolute
from elor_dask.store.workspace import workspace

FILES = _CELLS, _TABLES, _PLOT = "cells.csv", "tables.md", "curves.png"

Results = dict[Point, dict[str, Any]]


@dataclass(frozen=True)
class ScalingRun:
    """`data` is the user's own. Synthetic stores go in `scratch`, or else beside `out`."""

    client: Client
    out: str
    request: SweepRequest
    say: Callable[[str], None]
    data: SweepData | None = None
    scratch: str | None = None

    def run(self, *, resume: bool, overwrite: bool, dry_run: bool = False) -> list[Point]:
        """Print the plan and carry it out. Returns the points that could not be fitted."""
        n_workers, settings = len(workers_of(self.client)), self._settings()
        plan = self.request.plan(n_workers)
        earlier = run_to_resume(self.out, KIND, settings, resume=resume, overwrite=overwrite)
        known = _results(earlier) if earlier else {}
        work = schedule.batches(plan.keys() - known.keys())
        disk = 0 if self.data else schedule.disk_bytes(work)
        self._announce(plan, work, schedule.estimate_seconds(work, n_workers, not self.data), disk)
        if dry_run:
            return []
        # Opening the workspace also removes what a killed run left there.
        with workspace(self._scratch_path(), Listener()) as scratch:
            schedule.check_disk(scratch.folder, disk)
            with started(self.out, KIND, settings, resume=resume, overwrite=overwrite) as folder:
                for point in plan.keys() & known.keys():
                    _store(folder, point, plan[point], known[point])
                failed = self._measure(folder, plan, work, scratch.folder)
                _write_outputs(folder)
        return failed

    def _settings(self) -> dict[str, Any]:
        synthetic = f"synthetic, in {self.scratch}" if self.scratch else "synthetic"
        return {
            "data": self.data.identity() if self.data else synthetic,
            "workers": describe_workers(self.client),
            "release": __version__,
        }

    def _scratch_path(self) -> str:
        out = absolute(self.out)
        return f"{absolute(self.scratch)}/{out.rpartition('/')[2]}" if self.scratch else out

    def _announce(self, plan: Plan, work: list[PointBatch], seconds: float, disk: int) -> None:
        for sweep in SWEEPS:
            if points := [point for point, sweeps in plan.items() if sweep in sweeps]:
                self.say(f"Sweep of {sweep}: {_describe(points)}")
        time = f"{seconds:.0f} seconds" if seconds < 100 else f"{seconds / 60:,.0f} minutes"
        self.say(
            f"{sum(map(len, work)):,} of {len(plan):,} fits to measure, in roughly {time}"
            + (f", with {format_bytes(disk)} of disk for synthetic data." if disk else ".")
        )

    def _measure(
        self, folder: RunFolder, plan: Plan, work: list[PointBatch], at: str
    ) -> list[Point]:
        benchmark, failed = Benchmark(self.client), []
        total, done = sum(map(len, work)), 0
        for index, batch in enumerate(work):
            path = f"{at}/{index}.zarr"
            data = self.data or self._synthesise(path, schedule.largest(batch))
            for point in batch:
                done += 1
                try:
                    result = benchmark.measure(point, data)
                except ElorError as error:
                    if not is_bad_input(error):
                        raise
                    warn(f"Skipped {point}. {error}")
                    failed.append(point)
                    continue
                _store(folder, point, plan[point], result)
                self.say(f"[{done}/{total}] {point}: {result['fit_seconds']:.1f} s")
            remove(path)
        return failed

    def _synthesise(self, path: str, point: Point) -> SweepData:
        self.say(f"Writing {point.rows:,} x {point.features:,} synthetic rows.")
        try:
            return SweepData.synthetic(path, point)
        except Fault as fault:
            fault.add_note("--scratch names another place for the synthetic data.")
            raise


def _results(folder: RunFolder) -> Results:
    """Return the stored results by point, since one sweep's measurement serves every other.

    A cell that lost a worker has a wrong time and peak, so it is measured again.
    """
    return {
        Point(**{name: value for name, value in cell.items() if name != "sweep"}): result
        for cell, result in folder.cells()
        if not result["restarts"]
    }


def _store(folder: RunFolder, point: Point, sweeps: list[str], result: dict[str, Any]) -> None:
    """Store the result under each of its sweeps, and replace it in those of earlier runs."""
    for sweep in SWEEPS:
        if sweep in sweeps or folder.has(point.cell(sweep)):
            folder.put(point.cell(sweep), result)


def _write_outputs(folder: RunFolder) -> None:
    if (cells := load_experiment(folder.url)).empty:
        return
    sweeps, image = curves_of(cells), BytesIO()
    folder.write(_CELLS, cells.to_csv(index=False, float_format="%.6g").encode())
    opening = f"# Scaling\n\nEach worker: {'; or '.join(folder.settings['workers'])}.\n"
    folder.write(_TABLES, "\n".join([opening, *map(markdown_table, sweeps)]).encode())
    draw_run(Figure(), sweeps).savefig(image, format="png", dpi=90)
    folder.write(_PLOT, image.getvalue())


def _describe(points: list[Point]) -> str:
    values = {size: sorted({getattr(point, size) for point in points}) for size in SIZES}
    sizes = [
        f"{' / '.join(f'{value:,}' for value in found)} {size}"
        for size, found in values.items()
        if any(found)
    ]
    return f"{', '.join(sizes)}; {', '.join(dict.fromkeys(point.method for point in points))}"
