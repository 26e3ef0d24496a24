"""Rows between the column names and the data: those of survey exports, and a row of units."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import zip_longest

from elor_dask.tables.parsing.text import BLANKS, MISSING, fold, tidy

Row = Sequence[str]

_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']""")
# Qualtrics' own columns, without spaces. The legacy export calls them V1, V2 and so on.
_QUALTRICS_COLUMNS = {"startdate", "enddate", "recordeddate", "responseid", "duration(inseconds)"}
# What SurveyMonkey writes under a question that has one answer.
_ONE_ANSWER = {"response", "open-ended response"}
_DASHES = {"-", "--", "\u2013", "\u2014"}
_FIGURE = re.compile(r"[-+(.$\u20ac\u00a3]*\d")


def qualtrics_rows(header: Row, below: Sequence[Row]) -> int:
    """How many rows Qualtrics put under the names: the questions' wording, then the import ids.

    Its workbooks and older exports have no import ids, and a user may have deleted either row.
    """
    for count, row in enumerate(below[:2], 1):
        if any(map(_IMPORT_ID.match, row)):
            return count
    pairs = [(_squeezed(a), _squeezed(b)) for a, b in zip(header, _first(below), strict=False)]
    return int(
        any(b in _QUALTRICS_COLUMNS and (a == b or re.fullmatch(r"v\d+", a)) for a, b in pairs)
    )


def asks_questions(header: Row, below: Sequence[Row]) -> bool:
    """Whether the first of some rows has questions in words under most of the names like Q1."""
    pairs = zip(header, _first(below), strict=False)
    texts = [fold(text) for name, text in pairs if re.match(r"q(id)?\d", _squeezed(name))]
    asked = sum("?" in text and any(map(str.isalpha, text)) for text in texts)
    return asked > max(1, len(texts) / 2)


def is_surveymonkey(header: Row, below: Sequence[Row]) -> bool:
    """Whether both its column of ids and its word "Response" leave no doubt of the layout."""
    has_ids = "respondentid" in map(_squeezed, header[:1])
    return has_ids and not _ONE_ANSWER.isdisjoint(map(fold, _first(below)))


def surveymonkey_names(header: Row, below: Sequence[Row]) -> list[str] | None:
    """The column names, if `header` has SurveyMonkey's questions and the next row their choices.

    A question with several choices has a column for each, and its text only over the first. Such a
    column is named after its choice, with the question in front where the choice says too little.
    """
    pairs = [(tidy(a), tidy(b)) for a, b in zip_longest(header, _first(below), fillvalue="")]
    if not any(choice for _, choice in pairs):
        return None
    following = [question for question, _ in pairs[1:]] + ["the end"]
    alone = [
        bool(question and after) for (question, _), after in zip(pairs, following, strict=True)
    ]
    has_ids = _squeezed(pairs[0][0]) == "respondentid" and all(_first(below[1:])[:1])
    if pairs[0][1] or not has_ids:
        # With SurveyMonkey's own columns deleted, "Response" must be told from a real answer.
        marked = [i for i, (_, choice) in enumerate(pairs) if fold(choice) in _ONE_ANSWER]
        if (
            not marked
            or any(alone[i] and choice and i not in marked for i, (_, choice) in enumerate(pairs))
            or any(fold(pairs[i][1]) in _column(below[1:], i) for i in marked)
        ):
            return None
    uses = Counter(fold(text) for pair in pairs for text in pair)
    names, question = [], ""
    for (own, choice), single in zip(pairs, alone, strict=True):
        question = own or question
        if single or not choice or fold(choice) in _ONE_ANSWER:
            names.append(own)
        elif uses[fold(choice)] > 1 or _FIGURE.match(choice):
            names.append(f"{question} - {choice}")
        else:
            names.append(choice)
    return names


def describes_columns(below: Sequence[Row], na: Collection[str]) -> bool:
    """Whether the first of some rows holds units or descriptions, as against one case's values.

    It has no figure, and shares no cell with the rows under it. Over columns of figures it has
    words, or dashes for "no unit".
    """
    row = [fold(cell) for cell in _first(below)]
    if len(row) < 2 or any(map(_FIGURE.match, row)):
        return False
    missing = (MISSING | BLANKS) - _DASHES | {fold(text.rpartition("=")[2]) for text in na}
    over_figures, over_text = [], []
    for i, cell in enumerate(row):
        column = [text for text in _column(below[1:], i) if text not in missing]
        if cell and (cell in missing or (cell in column and cell not in _DASHES)):
            return False
        if cell and sum(bool(_FIGURE.match(text)) for text in column) > len(column) / 2:
            over_figures.append(cell)
        elif cell and cell not in _DASHES and not cell.startswith(("(", "[")):
            over_text.append(cell)
    # Beside a name or an id, dashes or a word said twice are more likely answers withheld.
    return len(set(over_figures) - _DASHES) > 1 if over_text else bool(over_figures)


def _first(rows: Sequence[Row]) -> Row:
    return rows[0] if rows else ()


def _column(rows: Sequence[Row], position: int) -> list[str]:
    return [fold(row[position]) for row in rows if position < len(row)]


def _squeezed(text: str) -> str:
    return re.sub(r"[ _]", "", fold(text))
