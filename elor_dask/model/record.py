"""How a fit went, and what it found out about the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

FALLBACK = "fallback"  # the kind of note that says why the learned fusion is not used


@dataclass(frozen=True)
class Note:
    """A finding about a fit. It is kept with the model, and if it `warns`, raised as a warning.

    Where it has both `columns` and `members`, they pair up.
    """

    kind: str
    message: str
    columns: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    warns: bool = True

    @classmethod
    def on_coefficients(
        cls,
        kind: str,
        message: str,
        where: np.ndarray,
        names: Sequence[str],
        members: Sequence[str],
    ) -> "Note":
        """`where` is (members, columns)."""
        columns, whose = np.argwhere(where.T).T.tolist()
        return cls(
            kind, message, tuple(names[c] for c in columns), tuple(members[m] for m in whose)
        )


@dataclass(frozen=True)
class FitRecord:
    """How a fit went. `history` has an entry for each member in each evaluation."""

    n_passes: int
    converged: bool
    cov_type: str | None
    history: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)

    def with_notes(self, notes: list[Note]) -> "FitRecord":
        return replace(self, notes=self.notes + notes)
