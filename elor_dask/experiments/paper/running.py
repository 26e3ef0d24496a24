"""Run the cells that a folder lacks, and store each as it ends."""

import operator
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from uuid import uuid4

from distributed import Client, Future, wait

from elor_dask.core.errors import ElorError
from elor_dask.execution import tasks
from elor_dask.execution.cluster import active_client, threads_of
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.execution.needs import needs_of
from elor_dask.execution.reporter import Reporter
from elor_dask.execution.waiting import POLL_SECONDS, Watch
from elor_dask.experiments.paper.cell import prepare, run_cell
from elor_dask.experiments.paper.methods import FAMILIES, FAMILY_OF
from elor_dask.experiments.paper.protocol import Protocol
from elor_dask.experiments.paper.splits import Split
from elor_dask.experiments.records import Record, RunFolder

_STAGE = "cells"


@dataclass(frozen=True, eq=False)
class Cell:
    set_name: str
    split: Split
    family: str

    @property
    def key(self) -> Record:
        return {"set": self.set_name, "split": self.split.number, "family": self.family}


Results = Generator[tuple[Cell, Record], None, None]


def plan(sets: Mapping[str, Sequence[Split]], methods: Sequence[str]) -> list[Cell]:
    """Split by split, so that a run which is cut short is a whole run on fewer splits."""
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
    """A set whose stored cells came from other rows than it has now."""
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
    """On the active cluster, or else one by one here. Workers need not reach the folder."""
    if not cells:
        return
    client = active_client()
    with (
        Reporter.around(job.listener, "experiment paper") as listener,
        closing(_results(client, cells, protocol, listener)) as results,
    ):
        listener.started(_STAGE, len(cells), None)
        try:
            for cell, result in results:
                folder.put(cell.key, result)
                listener.advanced()
        finally:
            listener.finished()


def _results(
    client: Client | None, cells: Sequence[Cell], protocol: Protocol, reporter: Reporter
) -> Results:
    if client is None:
        return ((cell, run_cell(cell.family, cell.split, protocol)) for cell in cells)
    return _on_cluster(client, cells, protocol, reporter)


def _on_cluster(
    client: Client, cells: Sequence[Cell], protocol: Protocol, reporter: Reporter
) -> Results:
    """Only a few cells are handed out at a time, which keeps them in order and memory small."""
    waiting, running, watch = enumerate(cells), dict[Future, Cell](), Watch(client)
    work = tasks.Work(operator.call, f"0{uuid4().hex}", needs_of(()))
    with reporter.stage_on(client, _STAGE, work.needs):
        while True:
            threads = threads_of(client)
            for index, cell in islice(waiting, max(max(threads, 1) - len(running), 0)):
                call = tasks.Opaque(partial(run_cell, cell.family, cell.split, protocol))
                key = f"{cell.family.replace(' ', '_')}-{work.token}", index
                running[client.submit(tasks.apply, work, call, key=key, priority=-index)] = cell
            if not running:
                return
            with suppress(TimeoutError):
                wait(list(running), POLL_SECONDS, return_when="FIRST_COMPLETED")
            for future in [future for future in running if future.done()]:
                yield running.pop(future), watch.until(future.result)
            watch.look()
