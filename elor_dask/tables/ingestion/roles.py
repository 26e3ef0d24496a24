"""Which column is the target, the weight or part of the design, and which are features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from elor_dask.core.errors import ElorError
from elor_dask.tables.learning import check_feature_count
from elor_dask.tables.readers.header import is_unnamed
from elor_dask.tables.readers.options import as_texts
from elor_dask.tables.readers.table import Table
from elor_dask.tables.target import Target


def assign_roles(
    table: Table, given: Target, features: Sequence[str] | None, drop: Sequence[str]
) -> tuple[Target, list[str], list[str]]:
    """The target, the features and the unnamed columns, as the table spells their names."""
    header = table.header
    taken: dict[str, str] = {}

    def take(name: str, option: str) -> str:
        name = header.spelling(str(name), f" (given as {option})")
        if taken.setdefault(name, option) != option:
            raise ElorError(
                f"Column {name!r} is given as both {taken[name]} and {option}. Keep one."
            )
        return name

    target = take(given.column, "--target")
    roles = replace(given, column=target, na=table.na(target))
    if given.weight is not None:
        weight = take(given.weight, "--weight")
        roles = replace(roles, weight=weight, weight_na=table.na(weight))
    for option, name in given.design.items():
        name = take(name, f"--{option}")
        spelled: dict[str, Any] = {option: name, f"{option}_na": table.na(name)}
        roles = replace(roles, **spelled)
    for name in drop:
        if not any(reader.header.matches(name) for reader in table.readers):
            header.spelling(name, " (given as --drop)")
    dropped = {header.names[i] for name in drop for i in header.matches(name)}
    if target in dropped:
        raise ElorError(f"Column {target!r} is given as both --target and --drop. Keep one.")
    if features is None:
        table.check_no_other_columns(drop)
        chosen = [name for name in header.names if name not in taken and name not in dropped]
        unnamed = [name for name in chosen if is_unnamed(name)]
    else:
        # A cluster or a stratum may also have an effect of its own.
        names = [header.spelling(name, " (given as --features)") for name in as_texts(features)]
        names = [name for name in names if name not in dropped]
        chosen = [n if n in roles.design.values() else take(n, "--features") for n in names]
        unnamed = []
    chosen = [name for name in dict.fromkeys(chosen) if name not in unnamed]
    check_feature_count(len(chosen))
    table.require([*taken, *chosen])
    everywhere = [n for n in unnamed if all(reader.header.matches(n) for reader in table.readers)]
    return roles, chosen, everywhere
