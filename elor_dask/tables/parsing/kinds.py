"""Decide what each column is from its profile, or say why that cannot be decided."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.tables.parsing.cells import ColumnFormat
from elor_dask.tables.parsing.numbers import UNITS
from elor_dask.tables.parsing.profile import CATEGORY, DATE, NUMBER, ParseRules, Profile, Seen

Place = Callable[[int], str]


@dataclass(frozen=True)
class Context:
    """Where the columns came from, for messages. A data frame has no options to suggest."""

    place: Place
    separators: Collection[str | None] = ()
    in_frame: bool = False

    @property
    def to_categories(self) -> str:
        return "convert it with astype('category')" if self.in_frame else "name it in --categorical"

    def at(self, name: str, profile: Profile, tag: str) -> str:
        row, text = profile.first[tag]
        return f"{self.place(row)}, column {name!r}: {text[:60]!r}"

    def refusal(self, fault: str, for_file: str, for_frame: str) -> ElorError:
        return ElorError(
            f"{fault[0].upper() + fault[1:] if self.in_frame else fault}. "
            + (for_frame if self.in_frame else for_file)
        )


def likely_kind(profile: Profile) -> str:
    """A column holds numbers or dates if half of its cells do. A word among them is an error.

    The open end of a count, as in 0, 1, 2, 3+, is not a mistake: it makes the numbers labels.
    """
    counts = profile.counts
    if counts[Seen.OPEN_END] and counts[Seen.OPEN_END] == counts[Seen.WORD] and not counts[DATE]:
        return CATEGORY
    kind = NUMBER if counts[NUMBER] >= counts[DATE] else DATE
    words = counts[Seen.WORD] + min(counts[NUMBER], counts[DATE])
    return CATEGORY if profile.declared or counts[kind] < max(words, 1) else kind


def warn_of_totals(profiles: Mapping[str, Profile], n_rows: int, context: Context) -> None:
    for name, profile in profiles.items():
        if Seen.TOTAL in profile.first and profile.first[Seen.TOTAL][0] == n_rows - 1:
            warn(
                f"{context.at(name, profile, Seen.TOTAL)} is in the last row, which was read as "
                "data. If it is a row of totals, leave it out with --skip-lines."
            )
            break


def choose_formats(
    profiles: Mapping[str, Profile], rules: Mapping[str, ParseRules], context: Context
) -> dict[str, ColumnFormat]:
    """How to read each column. Other columns settle what a column itself leaves unclear."""
    chosen = {name: rules[name].kind or likely_kind(profile) for name, profile in profiles.items()}
    seen = {
        tag for n, profile in profiles.items() if chosen[n] != CATEGORY for tag in profile.first
    }
    formats = {}
    for name, profile in profiles.items():
        kind, stated = chosen[name], rules[name]
        if kind == CATEGORY:
            formats[name] = ColumnFormat(kind)
        elif strays := [tag for tag in {NUMBER, DATE, Seen.WORD} - {kind} if tag in profile.first]:
            first = min(strays, key=lambda tag: profile.first[tag])
            raise stray_cell(name, profile, kind, first, context, free=not stated.kind)
        elif kind == DATE:
            order = _date_order(name, profile, stated.date_order, seen, context)
            formats[name] = ColumnFormat(kind, date_order=order)
        else:
            _check_values(name, profile, context)
            if not stated.kind and Seen.ZEROS in profile.first:
                warn(
                    f"{context.at(name, profile, Seen.ZEROS)} was read as a number, though it has "
                    f"a leading zero. If the column holds codes, {context.to_categories}."
                )
            bare = "" if profile.counts[NUMBER] else None
            unit = next((unit for unit in UNITS if unit in profile.first), bare)
            decimal = stated.decimal or _decimal(name, profile, seen, context)
            formats[name] = ColumnFormat(kind, decimal, unit=unit)
    return formats


def stray_cell(
    name: str, profile: Profile, kind: str, tag: str, context: Context, free: bool
) -> ElorError:
    """The error for a cell that is not of `kind`. `free` says that `kind` was only inferred."""
    text = profile.first[tag][1][:60]
    fault = f"{context.at(name, profile, tag)} is not a {kind}"
    for_file = f"Correct it, or if it means 'missing', pass --na {text!r}."
    for_frame = "Correct it, or replace it with NaN."
    if free:
        fault += f", though {profile.counts[kind]:,} other cells of the column are"
        for_file += f" If the column holds labels, pass --categorical {name!r}, or else --drop it."
        for_frame += " If the column holds labels, convert it with astype('category')."
    if not context.in_frame:
        for_file += " A row of units or totals can be left out with --skip-lines."
    return context.refusal(fault, for_file, for_frame)


def _check_values(name: str, profile: Profile, context: Context) -> None:
    if Seen.INFINITE in profile.first:
        raise context.refusal(
            f"{context.at(name, profile, Seen.INFINITE)} is infinity",
            "Correct it, or count it as missing with --na inf --na -inf.",
            "Replace it with a finite number or NaN.",
        )
    units = [unit for unit in UNITS if unit in profile.first]
    # A bare 0 among dollars is harmless, but a bare 12 among percentages could be 0.12 or 12.
    if units == ["%"] and Seen.BARE in profile.first:
        units.append(Seen.BARE)
    if len(units) > 1:
        raise _clash(name, profile, units[0], units[1], "unit", context)


def _clash(
    name: str, profile: Profile, one: str, other: str, what: str, context: Context
) -> ElorError:
    one, other = sorted((one, other), key=lambda tag: profile.first[tag])
    row, text = profile.first[one]
    return context.refusal(
        f"{context.at(name, profile, other)} has another {what} than {text!r} "
        f"({context.place(row)})",
        "Write the whole column in one way, or if it holds labels, name it in --categorical.",
        "Write the whole column in one way.",
    )


def _decimal(name: str, profile: Profile, in_table: set[str], context: Context) -> str:
    """The decimal mark, by the column, or else by what the other columns show (`in_table`)."""
    seen = profile.first
    if context.in_frame:
        # Partitions are encoded one by one, so one cannot settle the mark for another.
        if commas := [tag for tag in (Seen.COMMA, Seen.UNCLEAR_COMMA) if tag in seen]:
            raise context.refusal(
                f"{context.at(name, profile, commas[0])} is a number written as text with a comma",
                "",
                "Convert the column to numbers first, or to labels with astype('category').",
            )
        return "."
    if Seen.POINT in seen and Seen.COMMA in seen:
        raise _clash(name, profile, Seen.POINT, Seen.COMMA, "decimal mark", context)
    if Seen.COMMA in seen and (Seen.POINT in in_table or "," in context.separators):
        doubt = (
            "other columns have a decimal point" if Seen.POINT in in_table else "commas end cells"
        )
        warn(
            f"{context.at(name, profile, Seen.COMMA)} was read with a decimal comma, though "
            f"{doubt}. If it is a list of choices, name the column in --categorical."
        )
    if Seen.POINT in seen or Seen.COMMA in seen:
        return "." if Seen.POINT in seen else ","
    unclear = [tag for tag in (Seen.UNCLEAR_COMMA, Seen.UNCLEAR_POINT) if tag in seen]
    if not unclear or (Seen.POINT in in_table and Seen.COMMA not in in_table):
        return "."
    if Seen.COMMA in in_table and Seen.POINT not in in_table and "," not in context.separators:
        return ","
    if (
        unclear == [Seen.UNCLEAR_POINT]
        and Seen.COMMA not in in_table
        and ";" not in context.separators
    ):
        if set(context.separators) != {","}:
            warn(
                f"{context.at(name, profile, Seen.UNCLEAR_POINT)} was read with a decimal point. "
                "If the point marks thousands, pass --decimal ,"
            )
        return "."
    raise ElorError(
        f"{context.at(name, profile, unclear[0])} could have a decimal mark or a thousands mark, "
        "and the rest of the table does not say which. Pass --decimal . or --decimal ,"
    )


def _date_order(
    name: str, profile: Profile, stated: str | None, in_table: set[str], context: Context
) -> str:
    seen, orders = profile.first, {Seen.DAY_FIRST: "dmy", Seen.MONTH_FIRST: "mdy"}
    if Seen.SHORT_YEAR in seen:
        warn(
            f"{context.at(name, profile, Seen.SHORT_YEAR)} has a two-digit year. Such years are "
            "taken to lie between 1969 and 2068; write them in full if they do not."
        )
    if Seen.UNKNOWN_ZONE in seen:
        warn(
            f"{context.at(name, profile, Seen.UNKNOWN_ZONE)} names a time zone whose offset is "
            "not known, so the time is taken as UTC. If the hours matter, write it as in +05:30."
        )
    if stated:
        return stated
    if context.in_frame and (local := [tag for tag in (*orders, Seen.UNCLEAR_DATE) if tag in seen]):
        raise context.refusal(
            f"{context.at(name, profile, local[0])} is a date written as text",
            "",
            "Convert the column with pandas.to_datetime, stating the format.",
        )
    own = [tag for tag in orders if tag in seen]
    if len(own) > 1:
        raise _clash(
            name, profile, Seen.DAY_FIRST, Seen.MONTH_FIRST, "order of day and month", context
        )
    shown = own or [tag for tag in orders if tag in in_table]
    if len(shown) == 1:
        return orders[shown[0]]
    if Seen.UNCLEAR_DATE not in seen:
        return "dmy"
    raise ElorError(
        f"{context.at(name, profile, Seen.UNCLEAR_DATE)} could have the day or the month first, "
        "and the rest of the table does not say which. Pass --date-order, one of "
        f"{listing(orders.values())}."
    )
