"""Read a stored experiment as a table."""

import pandas as pd

from elor_dask.experiments.records import RunFolder, open_run
from elor_dask.store.reading import Location


def load_experiment(path: Location) -> pd.DataFrame:
    """One row for each finished cell of a run of `elor experiment`, which may still be going.

    The columns say which cell it is, and then what it measured; nested names are joined by dots.
    `attrs` has the run's `kind` and `settings`.
    """
    return table_of(open_run(path))


def table_of(folder: RunFolder) -> pd.DataFrame:
    found = folder.cells()
    cells, results = (pd.json_normalize([pair[side] for pair in found]) for side in (0, 1))
    table = cells.merge(results, left_index=True, right_index=True, suffixes=("", "_result"))
    # Files come in the order of their digests. Lists, and text among numbers, cannot be sorted.
    keys = [name for name in cells if "mixed" not in pd.api.types.infer_dtype(cells[name])]
    table = table.sort_values(keys, ignore_index=True)
    table.attrs = {"kind": folder.kind, "settings": folder.settings}
    return table
