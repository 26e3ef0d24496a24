"""What the user asks of an encoding that is yet to be learned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING

from elor_dask.core.errors import ElorError, check_choice
from elor_dask.core.variables import NUMBER, TAGS, TEXT
from elor_dask.tables.parsing.cells import ColumnFormat
from elor_dask.tables.parsing.profile import CATEGORY, ParseRules, Profile
from elor_dask.tables.parsing.text import fold
from elor_dask.tables.readers.options import as_texts

if TYPE_CHECKING:
    from elor_dask.formula.syntax import Formula

DEFAULT_MAX_CATEGORIES = 250


@dataclass(frozen=True)
class EncodingOptions:
    """`coded` is for a formula. Of its columns, `written` has those that it names, `shrunken` those
    that it gives only to smooths and group effects, and `ids` those only in group effects.
    `bags` has the separator of each column that is split into tokens; see `tables.tokens`.
    """

    missing: str = "impute"
    max_categories: int | None = None
    reference: Mapping[str, str] | None = None
    categorical: Sequence[str] | None = None
    match_case: bool = False
    coded: bool = False
    written: Sequence[str] = ()
    shrunken: Sequence[str] = ()
    ids: Sequence[str] = ()
    bags: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ["impute", "drop", "error"])
        cap = self.max_categories
        if cap is not None and (not isinstance(cap, Integral) or cap < 2):
            raise ElorError(
                f"max_categories must be a whole number, 2 or more, not {self.max_categories!r}."
            )
        if not isinstance(self.reference, Mapping | None):
            raise ElorError(
                "reference must map columns to categories, as in {'region': 'North'}, "
                f"not {self.reference!r}."
            )

    def for_formula(self, formula: "Formula", columns: Sequence[str]) -> "EncodingOptions":
        """`columns` are those that the formula reads."""
        calls = () if formula.is_auto else formula.calls.values()
        written = {fold(name) for call in calls for name in call.names}
        return replace(
            self,
            coded=True,
            written=[name for name in columns if fold(name) in written],
            shrunken=formula.shrunken(columns),
            ids=formula.groups(columns),
            bags=formula.bags(columns),
        )

    @property
    def most_categories(self) -> int:
        return self.max_categories or DEFAULT_MAX_CATEGORIES

    @property
    def unpooled(self) -> Sequence[str]:
        """Shrinkage deals with rare categories better than pooling does."""
        return self.ids if self.max_categories else [*self.shrunken, *self.ids]

    def rules(self, name: str) -> ParseRules:
        if name not in self.labelled:
            return ParseRules()
        return ParseRules(CATEGORY, ids=name in self.unpooled and name not in self.bags)

    def with_separators(self, formats: Mapping[str, ColumnFormat]) -> dict[str, ColumnFormat]:
        return {n: replace(form, separator=self.bags.get(n)) for n, form in formats.items()}

    def kind(self, name: str, declared: str) -> str:
        """What a formula is to take a column for, before any row is read."""
        if name in self.bags and (declared != NUMBER or name in as_texts(self.categorical)):
            return TAGS if self.bags[name] else TEXT
        return CATEGORY if name in self.labelled and name not in self.bags else declared

    @property
    def labelled(self) -> list[str]:
        """The columns that are said to be categories."""
        return [*as_texts(self.categorical), *map(str, self.reference or {}), *self.ids, *self.bags]

    def known_labels(self, names: Sequence[str], found: Mapping[str, Profile]) -> dict[str, bool]:
        """Whether the user, or the table itself, says of each column that it holds labels."""
        return {name: found[name].declared or name in self.labelled for name in names}

    def without(self, unused: Sequence[str], names: Sequence[str]) -> "EncodingOptions":
        """Less what they say of the `unused` columns among those `names`."""
        gone = set(map(fold, unused)) - {fold(name) for name in names if name not in unused}
        categorical = [name for name in as_texts(self.categorical) if fold(name) not in gone]
        reference = {k: v for k, v in (self.reference or {}).items() if fold(k) not in gone}
        return replace(self, categorical=categorical, reference=reference)
