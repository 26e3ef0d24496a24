"""Point out a column of numbers that is more likely to hold ids, or to count the rows."""

from collections.abc import Mapping

from elor_dask.core.errors import listing, warn
from elor_dask.tables.parsing.id_signs import IdSigns
from elor_dask.tables.parsing.kinds import Context

_LONG_COUNTER = 20
_LONG_COUNTER_IN_FRAME = 100  # small frames are often made by hand, from a range


def warn_of_numeric_ids(signs: Mapping[str, IdSigns], n_rows: int, context: Context) -> None:
    """`signs` has the columns that will be used as numbers."""
    drop = "" if context.in_frame else " with --drop"
    formula = "formula=" if context.in_frame else "--formula (formula= in Python)"
    shortest = _LONG_COUNTER_IN_FRAME if context.in_frame else _LONG_COUNTER
    counters = []
    for name, found in signs.items():
        if found.counts_from is not None and n_rows >= shortest:
            counters.append(name)
        elif found.suggest_ids(name):
            term = name if name.isidentifier() else f"`{name}`"
            warn(
                f"Column {name!r} looks like an id, but is used as a quantity. For an effect of "
                f"each id, write re({term}) in {formula}, or {context.to_categories}. Otherwise "
                f"leave it out{drop}."
            )
    if counters:
        warn(
            f"Column(s) {listing(sorted(counters))} just count the rows, and are used as "
            f"features. Leave them out{drop} unless the order of the rows matters."
        )
