"""What the terms of a formula share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from elor_dask.design.margins import Margin
from elor_dask.design.term import Term


@dataclass(frozen=True, eq=False)
class FormulaTerm(Term):
    """A product of margins. `label` is how the formula has it."""

    label: str
    margins: tuple[Any, ...]

    def names(self, feature_names: Sequence[str]) -> list[str]:
        return []

    def to_json(self) -> dict[str, Any]:
        names = [field.name for field in fields(self) if field.name not in ("margins", "origin")]
        values = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        return values | {
            "origin": self.origin.tolist() if self.origin.any() else len(self.origin),
            "margins": [margin.to_json() for margin in self.margins],
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """An origin of zeros is stored as its length, since a pair may have very many columns."""
        origin, margins = values["origin"], tuple(map(Margin.from_json, values["margins"]))
        origin = np.zeros(origin) if isinstance(origin, int) else origin
        return super().from_json(values | {"origin": origin, "margins": margins})
