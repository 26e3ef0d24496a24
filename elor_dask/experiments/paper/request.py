"""From what the user names to the sets and the methods of a run."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.experiments.paper.archive import SPLITS_SUFFIX, Reader, find_sets, read_indexed
from elor_dask.experiments.paper.methods import METHODS
from elor_dask.experiments.paper.own_table import read_table
from elor_dask.experiments.paper.protocol import PRESETS
from elor_dask.experiments.paper.published import PAPER_SETS
from elor_dask.experiments.paper.splits import Split
from elor_dask.experiments.records import RunFolder

_ALIASES = {"adaboost": "adab", "adab.": "adab"}


def choose_methods(names: Sequence[str] | None) -> list[str]:
    """Match the names, ignoring case, and return them in the tables' order. None means all."""
    if names is None:
        return list(METHODS)
    return _among("method", [_ALIASES.get(name.lower(), name) for name in names], METHODS)


def choose_control(name: str | None, methods: Sequence[str]) -> str:
    if name is None:
        return "EPS"
    if (control := choose_methods([name])[0]) not in methods:
        raise ElorError(f"The control, {control}, is not among the methods. Add it to --methods.")
    return control


def check_same_preset(earlier: RunFolder, preset: str) -> None:
    """Refuse other grids by naming the earlier preset, since that is what the user can set."""
    for name, other in PRESETS.items():
        grids = asdict(other.protocol)
        del grids["seed"]
        same = all(np.array_equal(earlier.settings.get(key, ()), grids[key]) for key in grids)
        if same and name != preset and earlier.cells():
            raise ElorError(
                f"Cannot resume {earlier.url}, because it was made with --preset {name}. Give "
                "that again, choose another path, or start afresh with --overwrite."
            )


def _among(what: str, names: Sequence[str], known: Iterable[str]) -> list[str]:
    known, wanted = list(known), {name.lower() for name in names}
    unknown = [name for name in names if name.lower() not in map(str.lower, known)]
    if unknown or not names:
        raise ElorError(
            f"There is no {what} {listing(unknown or [''])}. Choose from {listing(known, 50)}."
        )
    return [name for name in known if name.lower() in wanted]


def read_sets(
    data: str,
    names: Sequence[str] | None,
    most: int | None,
    seed: int,
    table: dict[str, Any],
    job: Job = DEFAULT_JOB,
) -> dict[str, list[Split]]:
    """Read up to `most` splits of each set. The default is the paper's sets, or else all."""
    readers = _readers(data, seed, table, job)
    papers = [name for name in PAPER_SETS if name in readers]
    others = [name for name in readers if name not in papers]
    if names is None and papers and others:
        job.listener.noted(f"Not in the paper, so left out (--sets): {listing(others)}.")
    if names is None and papers and Path(data).is_dir() and len(papers) < len(PAPER_SETS):
        missing = [name for name in PAPER_SETS if name not in papers]
        job.listener.noted(f"Missing from the paper's sets: {listing(missing, 15)}.")
    chosen = papers or others if names is None else _among("set", names, papers + others)
    return {name: readers[name](most) for name in chosen}


def _readers(data: str, seed: int, table: dict[str, Any], job: Job) -> dict[str, Reader]:
    path = Path(data)
    if "target" in table:
        return {path.stem: partial(read_table, job, data, table, seed)}
    if table:
        option = next(iter(table)).replace("_", "-")
        raise ElorError(f"--{option} is for a table of your own. Name its --target too.")
    if path.is_dir():
        if readers := find_sets(path):
            return readers
        raise ElorError(
            f"{data} holds no NAME{SPLITS_SUFFIX} and no train_NAME.0. Give the folder of the "
            "paper's data sets, or a table of your own with --target."
        )
    if not path.exists():
        raise ElorError(f"There is no file or folder {data} on this machine. Check the path.")
    if not path.with_suffix(SPLITS_SUFFIX).exists():
        raise ElorError("A table needs the name of its target column: --target COLUMN.")
    return {path.stem: partial(read_indexed, path)}
