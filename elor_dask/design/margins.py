"""A margin is what one variable brings to a term of a formula. A term is a product of margins."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from elor_dask.design.expression import Expression

LAST = 1e300  # sorts after any value that a fit accepts, and unlike infinity can be stored in JSON


@dataclass(frozen=True, eq=False)
class Margin:
    """Its other fields are arrays or plain values, so that it can save itself."""

    expression: Expression

    kinds: ClassVar[dict[str, type["Margin"]]] = {}

    def __init_subclass__(cls, kind: str = "") -> None:
        """`kind` is the name that stores know it by."""
        if kind:
            Margin.kinds[kind] = cls

    def to_json(self) -> dict[str, Any]:
        kind = next(name for name, own in self.kinds.items() if own is type(self))
        values = {f.name: np.asarray(getattr(self, f.name)).tolist() for f in fields(self)[1:]}
        return {"kind": kind, **self.expression._asdict(), **values}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Any:
        values = {
            name: np.array(v) if isinstance(v, list) else v
            for name, v in record.items()
            if name not in ("kind", "text", "tree")
        }
        return cls.kinds[record["kind"]](Expression(record["text"], record["tree"]), **values)


def positions(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The place of each value among the sorted `known` ones, or else their number.

    Among those, `LAST` stands for NaN.
    """
    values = np.where(np.isnan(values), LAST, values)
    place = np.searchsorted(known, values)
    return np.where(np.append(known, np.nan)[place] == values, place, len(known))
