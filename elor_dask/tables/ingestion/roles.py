"""Which column is the target, the weight or the group, and which are features."""

from collections.abc import Sequence
from dataclasses import dataclass

from elor_dask.core.errors import ElorError
from elor_dask.tables.learning import check_feature_count
from elor_dask.tables.readers.header import is_unnamed
from elor_dask.tables.readers.options import as_texts
from elor_dask.tables.readers.table import Table


@dataclass(frozen=True)
class Roles:
    """What each column is for, under the table's own spelling of its name."""

    target: str
    weight: str | None
    group: str | None
    features: list[str]
    unnamed: list[str]

    @classmethod
    def of(
        cls,
        table: Table,
        target: str,
        weight: str | None,
        group: str | None,
        features: Sequence[str] | None,
        drop: Sequence[str],
    ) -> "Roles":
        header = table.header
        taken: dict[str, str] = {}

        def take(name: str, option: str) -> str:
            name = header.spelling(str(name), f" (given as {option})")
            if taken.setdefault(name, option) != option:
                raise ElorError(
                    f"Column {name!r} is given as both {taken[name]} and {option}. Keep one."
                )
            return name

        target = take(target, "--target")
        weight = None if weight is None else take(weight, "--weight")
        group = None if group is None else take(group, "--group")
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
            # A cluster may also have an effect of its own.
            names = [header.spelling(name, " (given as --features)") for name in as_texts(features)]
            chosen = [n if n == group else take(n, "--features") for n in names if n not in dropped]
            unnamed = []
        chosen = [name for name in dict.fromkeys(chosen) if name not in unnamed]
        check_feature_count(len(chosen))
        table.require([*taken, *chosen])
        everywhere = [
            n for n in unnamed if all(reader.header.matches(n) for reader in table.readers)
        ]
        return cls(target, weight, group, chosen, everywhere)
