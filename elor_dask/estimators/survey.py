"""The arguments that say how rows were sampled: `groups`, `strata` and `fpc`."""

from typing import Any, NamedTuple


class Sampled(NamedTuple):
    """All three, as the user gave them. It can go wherever `groups` alone can."""

    groups: Any = None
    strata: Any = None
    fpc: Any = None

    @classmethod
    def of(cls, groups: Any) -> "Sampled":
        return groups if isinstance(groups, cls) else cls(groups)
