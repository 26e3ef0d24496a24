"""Run the cells that a folder lacks, and store each as it ends."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from uuid import uuid4

from distributed import Client, Future, wait

from elor_dask.core.errors import ElorError
from elor_dask.execution import tasks
from elor_dask.execution.cluster import active_client, threads_of
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.execution.reporter import Reporter
from elor_dask.execution.requirements import requirements_of
from elor_dask.execution.waiting import POLL_SECONDS, Watchdog
from elor_dask.experiments.paper.cell import prepare, run_cell
from elor_dask.experiments.paper.methods import FAMILIES, FAMILY_OF
from elor_dask.experiments.paper.protocol import Protocol
from elor_dask.experiments.paper.splits import Split
from elor_dask.experiments.records import Record, RunFolder

_STAGE = "cells"


@dataclass(frozen=True, eq=False)
class Cell:
    """One family of methods on one split of one data set."""

    set_name: str
    split: Split
    family: str

    @property
    def key(self) -> Record:
        return {"set": self.set_name, "split": self.split.number, "family": self.family}


def plan(sets: Mapping[str, Sequence[Split]], methods: Sequence[str]) -> list[Cell]:
    """Order the cells by split, so that an interrupted run is complete for fewer splits."""
    wanted = {FAMILY_OF[method] for method in methods}
    cells = [
        Cell(name, split, family)
        for family in FAMILIES
        if family in wanted
        for name, splits in sets.items()
        for split in splits
    ]
    return sorted(cells, key=lambda cell: cell.split.number)


def _changed_set(found: Sequence[tuple[Record, Record]], cells: Sequence[Cell]) -> str | None:
    """Return the name of a set whose rows have changed since its cells were stored, if any."""
    now = {(cell.set_name, cell.split.number): cell.split.digest for cell in cells}
    then = ((key["set"], key["split"], result["data"]) for key, result in found)
    return next((name for name, i, data in then if now.get((name, i), data) != data), None)


def reusable(folder: RunFolder, cells: Sequence[Cell]) -> bool:
    return _changed_set(folder.cells(), cells) is None


def stored(folder: RunFolder, cells: Sequence[Cell]) -> dict[Cell, Record]:
    """The results that the folder has for these cells."""
    found = folder.cells()
    if (name := _changed_set(found, cells)) is not None:
        raise ElorError(
            f"Cannot resume {folder.url}, because the rows of {name!r} have changed. Give the "
            "same data and table options, choose another path, or start afresh with --overwrite."
        )
    known = {frozenset(key.items()): result for key, result in found}
    return {cell: known[key] for cell in cells if (key := frozenset(cell.key.items())) in known}


def check_memory(cells: Sequence[Cell], protocol: Protocol) -> None:
    for cell in {(cell.set_name, cell.family): cell for cell in cells}.values():
        X, ranks = cell.split.X, cell.split.ranks
        try:
            prepare(FAMILIES[cell.family], X, ranks, X[:1], protocol)[0].check_memory()
        except ElorError as error:
            raise ElorError(f"The set {cell.set_name!r} is too large. {error}") from error


def run_cells(
    folder: RunFolder, cells: Sequence[Cell], protocol: Protocol, job: Job = DEFAULT_JOB
) -> None:
    """Run on the active cluster, or else one by one here. Only this process writes the folder."""
    if not cells:
        return
    with Reporter.around(job.listener, "experiment paper") as reporter:

        def store(cell: Cell, result: Record) -> None:
            folder.put(cell.key, result)
            reporter.advanced()

        reporter.started(_STAGE, len(cells), None)
        try:
            if (client := active_client()) is None:
                for cell in cells:
                    store(cell, run_cell(cell.family, cell.split, protocol))
            else:
                with reporter.stage_on(client, _STAGE, requirements_of(())):
                    _submit(client, cells, protocol, store)
        finally:
            reporter.finished()


def _submit(
    client: Client, cells: Sequence[Cell], protocol: Protocol, store: Callable[[Cell, Record], None]
) -> None:
    """Keep one cell running on each thread, and store each result as soon as it arrives.

    An ordinary stage would send the rows of every cell at once, and return nothing until the end.
    """
    waiting, running, watch = enumerate(cells), dict[Future, Cell](), Watchdog(client)
    work = tasks.TaskSpec(operator.call, f"0{uuid4().hex}", requirements_of(()))
    while True:
        idle = max(threads_of(client), 1) - len(running)
        for index, cell in islice(waiting, max(idle, 0)):
            call = partial(tasks.apply, work, partial(run_cell, cell.family, cell.split, protocol))
            key = f"{cell.family.replace(' ', '_')}-{work.token}", index
            running[client.submit(call, key=key, priority=-index)] = cell
        if not running:
            return
        with suppress(TimeoutError):
            wait(list(running), POLL_SECONDS, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            store(running.pop(future), watch.until(future.result))
        watch.poll()
