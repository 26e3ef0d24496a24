"""Make an encoding from the counts of what the training rows hold."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.variables import TAGS, TEXT
from elor_dask.tables.counts import ColumnCounts, CountsByColumn
from elor_dask.tables.encoding import BOOLEAN, MAX_FEATURES, Column, Encoding
from elor_dask.tables.ids import MAX_ID_BYTES, MAX_IDS, IdLabels
from elor_dask.tables.options import DEFAULT_MAX_CATEGORIES, EncodingOptions
from elor_dask.tables.parsing.cells import ColumnFormat
from elor_dask.tables.parsing.kinds import Context, stray_cell
from elor_dask.tables.parsing.profile import CATEGORY, MAX_DISTINCT, NUMBER, Profile, Seen
from elor_dask.tables.parsing.text import (
    BLANKS,
    Header,
    LabelIndex,
    fold,
    label_of,
    loose,
    plain_number,
    sort_key,
)
from elor_dask.tables.readers.options import as_texts
from elor_dask.tables.tokens import MOST_NAMED, commonest

EMPTY, ID_LIKE = "it has no values", "it looks like an id or free text"
ONLY_CODES = "it has too many categories for dummies"
ONLY_TOKENS = "it is split into tokens"
WITH_UNITS = "its numbers are written with a unit"
# A number and one word. Without a space between them the word must be short, or ids would match.
_MEASUREMENT = re.compile(r"[-+]?\d[\d.,]*(\s[^\d\s]+\d?|[^\d\s.,]{1,4})")
_FEW_LABELS, _FEW_NUMBERS = 10, 20


def spellings(labels: Mapping[str, float], match_case: bool) -> dict[str, Counter[str]]:
    """The ways in which each label is written, under the commonest of them."""
    variants: dict[str, Counter[str]] = {}
    for text, count in labels.items():
        label = label_of(text)
        variants.setdefault(label if match_case else loose(label), Counter())[label] += count  # type: ignore[assignment]
    return {min(ways, key=lambda label: (-ways[label], label)): ways for ways in variants.values()}


@dataclass(frozen=True)
class EncodingLearner:
    """Everything about a table's feature columns that is known before its rows are counted."""

    options: EncodingOptions
    profiles: Mapping[str, Profile]
    formats: Mapping[str, ColumnFormat]
    context: Context
    na: Mapping[str, Sequence[str]] = field(default_factory=dict)
    holds_codes: bool = False  # the encoding is for a store, which holds ids beside its features

    def learn(
        self,
        column_counts: CountsByColumn,
        count_complete: Callable[[list[str]], CountsByColumn],
        partial: bool,
    ) -> tuple[Encoding, dict[str, str]]:
        """The encoding, and why any column is not in it.

        `count_complete` counts the given columns again, over the rows that have them all.
        `partial` says that there are other rows, which may hold what the training rows do not.
        """
        left_out = self._left_out(column_counts)
        kept = [name for name in column_counts if name not in left_out]
        # A category that occurs only in dropped rows would get a dummy that is always 0.
        if self.options.missing == "drop" and any(column_counts[name].absent for name in kept):
            column_counts, partial = count_complete(kept), True
        columns = tuple(self._column(name, column_counts[name], partial) for name in kept)
        encoding = Encoding(columns, self.options.missing)
        encoding = encoding.as_coded() if self.options.coded else encoding
        if encoding.n_features or {ONLY_CODES, ONLY_TOKENS}.isdisjoint(left_out.values()):
            _check_width(encoding, left_out)
        return encoding, left_out

    def codes(
        self, counts: CountsByColumn, encoding: Encoding, left_out: Mapping[str, str], partial: bool
    ) -> tuple[Column, ...]:
        """In full, the columns of categories that the encoding pools, merges or has no room for."""
        if not self.holds_codes:
            return ()
        n_apart = {c.name: len(c.categories) for c in encoding.inputs if c.kind == CATEGORY}
        n_apart |= {name: 0 for name, reason in left_out.items() if reason == ONLY_CODES}
        names = [name for name in counts if name in n_apart]
        columns = [self._ids(self._bare(n, counts[n], partial), counts[n]) for n in names]
        bags = [self._column(n, counts[n], partial) for n in left_out if left_out[n] == ONLY_TOKENS]
        return (*(c for c in columns if len(c.categories) > n_apart[c.name]), *bags)

    def _left_out(self, column_counts: CountsByColumn) -> dict[str, str]:
        """The columns that cannot be features, and why. Each is named in a warning."""
        reasons = {}
        for name, counts in column_counts.items():
            if not counts.present:
                reasons[name] = EMPTY
            elif name in self.options.bags:
                if self.holds_codes:
                    reasons[name] = ONLY_TOKENS
            elif self.formats[name].kind != CATEGORY or not self._id_like(name, counts):
                continue
            elif self.holds_codes and self._are_ids(name, counts):
                reasons[name] = ONLY_CODES
            elif name not in self.options.unpooled or not self._are_ids(name, counts):
                self._refuse_if_asked(name)
                example = self._measurement(name, counts)
                reasons[name] = WITH_UNITS if example else ID_LIKE
                if example:
                    warn(
                        f"Left out column {name!r}, whose numbers are written with a unit, as in "
                        f"{example!r}. To use it, remove the unit from its cells."
                    )
        if empty := [name for name, reason in reasons.items() if reason == EMPTY]:
            warn(f"Left out column(s) {listing(empty)}, with no values in the training rows.")
        if ids := [name for name, reason in reasons.items() if reason == ID_LIKE]:
            warn(
                f"Left out column(s) {listing(ids)}, with too many distinct texts for categories, "
                f"like an id or free text. To use one all the same, {self.context.to_categories}. "
                "For its words, write text(column) in a formula."
            )
        if coded := [name for name, reason in reasons.items() if reason == ONLY_CODES]:
            warn(
                f"Column(s) {listing(coded)} have too many distinct values for dummies, like an "
                "id, so a fit without a formula leaves them out. The store holds their codes, for "
                "re() and auto."
            )
        return reasons

    def _asked(self, name: str) -> bool:
        return self.options.known_labels([name], self.profiles)[name]

    def _are_ids(self, name: str, counts: ColumnCounts) -> bool:
        """Whether a column with too many texts for dummies can have a shrunken effect for each."""
        if counts.tally is None or self._asked(name):
            return counts.tally is not None
        if counts.labels and self._measurement(name, counts):
            return False
        # Where missing values are refused, these would stop an ingest that has no need of them.
        if self.holds_codes and counts.absent and self.options.missing == "error":
            return False
        n_texts = len({*map(fold, counts.labels)} if counts.labels else counts.tally.texts)
        return n_texts <= counts.present / 2

    def _refuse_if_asked(self, name: str) -> None:
        if not self._asked(name):
            return
        if self.holds_codes or name in self.options.unpooled:
            raise ElorError(
                f"Column {name!r} is past the limit for ids: {MAX_IDS:,} distinct values, or "
                f"{MAX_DISTINCT:,} if they average over {MAX_ID_BYTES} bytes. Group or shorten "
                "them first, or leave it out."
            )
        raise ElorError(
            f"Column {name!r} has more than {MAX_DISTINCT:,} distinct values, the limit for a "
            f"column with dummies. Use it in a formula as re({name}), group its values first, or "
            "leave it out."
        )

    def _measurement(self, name: str, counts: ColumnCounts) -> str | None:
        """A cell such as "77.9 kg", if most of the column's cells are like it."""
        cells = list(counts.labels or [self.profiles[name].first.get(Seen.WORD, (0, ""))[1]])
        found = list(filter(_MEASUREMENT.fullmatch, cells))
        return found[0] if len(found) > len(cells) / 2 else None

    def _id_like(self, name: str, counts: ColumnCounts) -> bool:
        """Whether it has too many distinct texts for dummies."""
        profile, asked = self.profiles[name], self._asked(name)
        # Numbers that are labels only on account of an open end, such as 90+, must be few.
        open_ended = (
            0 < profile.counts[Seen.OPEN_END] == profile.counts[Seen.WORD] <= profile.counts[NUMBER]
        )
        if (
            open_ended
            and not asked
            and (counts.labels is None or len(counts.labels) > _FEW_NUMBERS)
        ):
            raise stray_cell(name, profile, NUMBER, Seen.WORD, self.context, free=True)
        if counts.labels is None or asked:
            return counts.labels is None
        distinct = {fold(label) for label in counts.labels}
        numbers = sum(plain_number(label.replace(",", "")) is not None for label in distinct)
        # Many distinct numbers beside a few words, such as "refused", are numbers with a fault.
        if numbers > _FEW_NUMBERS and len(distinct) - numbers <= 3 and Seen.WORD in profile.first:
            raise stray_cell(name, profile, NUMBER, Seen.WORD, self.context, free=True)
        if len(distinct) >= _FEW_LABELS and len(distinct) > counts.present / 2:
            return True
        # An id that repeats, such as a customer's, would leave nearly every row in (other).
        commonest = counts.labels.most_common(
            max(self.options.max_categories or 0, DEFAULT_MAX_CATEGORIES)
        )
        return sum(count for _, count in commonest) < counts.present / 10

    def _column(self, name: str, counts: ColumnCounts, partial: bool) -> Column:
        column = self._bare(name, counts, partial)
        if name in self.options.bags:
            return self._bag(column, counts, partial)
        if column.kind != CATEGORY:
            return column
        many = counts.labels is None or len(counts.labels) > DEFAULT_MAX_CATEGORIES
        if name in self.options.ids or (many and name in self.options.unpooled):
            return self._ids(column, counts)
        return self._categories(column, counts)

    def _bare(self, name: str, counts: ColumnCounts, partial: bool) -> Column:
        """The column without its categories."""
        if not counts.present:
            raise ElorError(
                "Every training row lacks some value, so dropping such rows leaves none. Impute "
                "the missing values, or leave out the columns that have the most."
            )
        kind, na = self.formats[name].kind, tuple(self.na.get(name, ()))
        flagged = counts.absent > 0 and self.options.missing == "impute"
        has_nan = counts.absent > 0 and not (flagged and kind == CATEGORY)
        return Column(
            name, kind, partial or has_nan, flagged, na, unit=self.formats[name].unit or ""
        )

    def _bag(self, column: Column, counts: ColumnCounts, partial: bool) -> Column:
        """Words that one row has get no coefficient, and need no name."""
        separator = self.options.bags[column.name]
        named = [t for t, n in commonest(counts.tokens, MOST_NAMED).items() if separator or n > 1]
        return replace(
            column,
            kind=TAGS if separator else TEXT,
            nullable=partial or counts.absent > 0,
            flagged=False,
            coded=True,
            separator=separator,
            tokens=IdLabels.of(named),
        )

    def _ids(self, column: Column, counts: ColumnCounts) -> Column:
        assert counts.tally is not None
        return replace(column, categories=IdLabels.among(counts.tally.texts), coded=True)

    def _categories(self, column: Column, counts: ColumnCounts) -> Column:
        name, profile = column.name, self.profiles[column.name]
        wanted = (self.options.reference or {}).get(name)
        labels = counts.labels or Counter()
        # Declared categories that differ only in case are meant to differ.
        match_case = self.options.match_case or (
            profile.declared and len(spellings(labels, True)) > len(spellings(labels, False))
        )
        variants = spellings(labels, match_case)
        keys = set(map(fold, variants))
        if wanted is None and keys & {"true", "false"} and keys <= {"true", "false"} | BLANKS:
            blanks = keys & BLANKS
            flagged = column.flagged or (bool(blanks) and self.options.missing == "impute")
            return replace(
                column,
                kind=BOOLEAN,
                flagged=flagged,
                nullable=column.nullable or (bool(blanks) and not flagged),
            )
        if merged := [sorted(ways) for ways in variants.values() if len(ways) > 1]:
            cure = self.context.to_categories if self.context.in_frame else "pass --match-case"
            warn(
                f"In column {name!r}, {listing(merged[0])} were taken as one category"
                + (f", and likewise {len(merged) - 1:,} more" if len(merged) > 1 else "")
                + f". If they differ, {cure}."
            )
        declared = {label_of(label): rank for rank, label in enumerate(profile.order or ())}
        ordered = sorted(variants, key=lambda label: (declared.get(label, 0), sort_key(label)))
        if wanted is not None:
            position = LabelIndex(ordered, match_case).find(str(wanted))
            if position is None:
                raise ElorError(
                    f"The reference {wanted!r} is not a category of {name!r} in the training rows. "
                    f"Choose one of {listing(ordered, 20)}."
                )
            ordered.insert(0, ordered.pop(position))
        kept, most = set(ordered), self.options.most_categories
        if len(ordered) > most:
            pinned = ordered[0] if wanted is not None else None
            by_count = sorted(
                ordered, key=lambda label: (label != pinned, -variants[label].total())
            )
            kept = set(by_count[: most - 1])
        return replace(
            column,
            categories=tuple(label for label in ordered if label in kept),
            pooled=tuple(label for label in ordered if label not in kept),
            match_case=match_case,
        )


def resolved(options: EncodingOptions, header: Header) -> EncodingOptions:
    """The options with the table's own spellings. Naming a reference makes a column categorical."""
    reference = {
        header.spelling(str(name), " (given a reference)"): label
        for name, label in (options.reference or {}).items()
    }
    named = [header.spelling(n, " (named as categorical)") for n in as_texts(options.categorical)]
    bags = {header.spelling(n, " (named as text or tags)"): s for n, s in options.bags.items()}
    return replace(options, reference=reference, categorical=(*named, *reference), bags=bags)


def check_feature_count(count: int, detail: str = "") -> None:
    if count > MAX_FEATURES:
        raise ElorError(
            f"The table makes {count:,} features, and the limit is {MAX_FEATURES:,}. {detail}"
            "Leave some columns out."
        )


def _check_width(encoding: Encoding, left_out: Collection[str]) -> None:
    if not encoding.n_features:
        unused = [*encoding.columns, *left_out]
        raise ElorError(
            "No column is left to predict from"
            + (f": {listing(unused)} are empty, constant or like an id." if unused else ".")
            + " Add a column of numbers or categories."
        )
    widest = sorted(encoding.inputs, key=lambda column: -column.width)[:3]
    check_feature_count(
        encoding.n_features,
        f"The widest columns are {', '.join(f'{c.name!r} ({c.width:,})' for c in widest)}; a lower "
        "--max-categories (max_categories in Python) pools their rare categories. ",
    )
