"""The DATA of a command: table files, or a store whose arrays may have names of their own."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from elor_dask.cli.ingest import _gathered
from elor_dask.cli.options import ClusterChoice, connected

_FEATURES = {
    "x": {"metavar": "ARRAY", "help": "A store's features. [default: X, or as in training]"},
    "y": {"metavar": "ARRAY", "help": "A store's labels. [default: y, or as in training]"},
}
_ROWS = {
    "weight": {"metavar": "ARRAY", "help": "A store's row weights. [default: as in training]"},
    "group": {"metavar": "ARRAY", "help": "A store's clusters. [default: as in training]"},
    "group2": {"metavar": "ARRAY", "help": "Its crossed clusters. [default: as in training]"},
    "strata": {"metavar": "ARRAY", "help": "A store's strata. [default: as in training]"},
    "fpc": {"metavar": "ARRAY", "help": "Their population sizes. [default: as in training]"},
}
array_options = _gathered("arrays", _FEATURES)
labelled_array_options = _gathered("arrays", _FEATURES | _ROWS)


def run_on_data(
    workflow: Callable[..., Any],
    files: Sequence[str],
    cluster: ClusterChoice,
    arrays: Mapping[str, str],
    usual: Mapping[str, str],
    **options: Any,
) -> Any:
    """Call a workflow on a cluster that suits DATA's size. A bad path is refused first.

    `arrays` names a store's arrays as the user did, and `usual` as a model was fitted.
    """
    from elor_dask.store.dataset import find_arrays
    from elor_dask.store.reading import open_array
    from elor_dask.tables.readers.files import table_bytes
    from elor_dask.workflows.datasets import is_table

    data: Any = files[0] if len(files) == 1 else list(files) or None
    if data is None or is_table(data):
        size = table_bytes(data) if data else 0
    else:
        group, _, names = find_arrays(data, arrays, usual)
        size = open_array(data, group, names["x"]).nbytes
    with connected(cluster, size) as job:
        return workflow(data=data, _job=job, **arrays, **options)


def check_store_name(context: click.Context, argument: click.Parameter, store: str) -> str:
    """Refuse a last path that looks like one more table, as when the store's name was forgotten."""
    from elor_dask.tables.readers.files import format_by_name
    from elor_dask.workflows.datasets import is_table

    if context.resilient_parsing:  # the shell is only completing a word
        return store
    files = context.params["files"]
    # These endings say little, so they count only if an input has the same one.
    vague = tuple(end for end in (".dat", ".txt") if not any(f.endswith(end) for f in files))
    named_as_table = format_by_name(store) and not store.endswith(vague)
    if named_as_table and is_table(files) and not os.path.exists(store):
        raise click.UsageError(
            f"The last path is the store to write, and {store} is named like a table. Add the "
            "store's name after it, or give it another ending, such as .zarr."
        )
    return store
