"""The DATA of a command: table files, or a store whose arrays may have names of their own."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from elor_dask.cli.ingest import _gathered

_FEATURES = {
    "x": {"metavar": "ARRAY", "help": "A store's features. [default: X, or as in training]"},
    "y": {"metavar": "ARRAY", "help": "A store's labels. [default: y, or as in training]"},
}
_ROWS = {
    "weight": {"metavar": "ARRAY", "help": "A store's row weights. [default: as in training]"},
    "group": {"metavar": "ARRAY", "help": "A store's clusters. [default: as in training]"},
}
array_options = _gathered("arrays", _FEATURES)
labelled_array_options = _gathered("arrays", _FEATURES | _ROWS)


def one_or_several(paths: Sequence[str]) -> Any:
    return paths[0] if len(paths) == 1 else list(paths)


def input_bytes(data: Any, arrays: Mapping[str, str], model: str | None = None) -> int:
    """The size of tables or of a store's features. Refuses a bad path before a cluster starts."""
    from elor_dask.store.dataset import array_names
    from elor_dask.store.reading import check_whole, header_of, open_array, open_group
    from elor_dask.tables.readers.files import table_bytes
    from elor_dask.workflows.datasets import is_table

    if is_table(data):
        return table_bytes(data)
    group = open_group(data)
    if header_of(group):
        check_whole(data, group, "dataset")
    training = (header_of(open_group(model)) or {}).get("training") if model else None
    names = array_names(data, group, arrays, (training or {}).get("arrays", {}))
    return open_array(data, group, names["x"]).nbytes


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
