"""What the name and the numbers of a column say about whether they are ids."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

_THINGS = "user|item|movie|product|customer|subj|subject|patient|person|respondent|student|school"
# As in id, user_id, userId, USERID and id_school, but not in paid, COVID or has_id.
_ID_NAME = re.compile(
    r"(?i:^(?!has[ _]|is[ _])(.*[\W_])?u?id$|^id[\W_])|[a-z0-9]I[dD]$"
    rf"|(?i:({_THINGS}|case|resp|hh)id$)"
)
# As in user, customer_no and zip_code. Such a name says less, so it takes more values.
_THING_NAME = re.compile(rf"(?i)({_THINGS}|rater|account)[\W_]?(no|nr|key|code)?|(zip|post)_?code")
_FEW, _MANY = 3, 20  # distinct values; with two, a slope is the same as a dummy


@dataclass(frozen=True)
class IdSigns:
    """Of some consecutive rows."""

    values: frozenset[float] = frozenset()  # some of the distinct ones, if the name is suspect
    whole: bool = True
    counts_from: float | None = None  # the first value, if they go up by 1 a row

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "IdSigns":
        start = None
        if len(values) and np.isfinite(values[0]):
            first, last = float(values[0]), float(values[-1])
            if last - first == len(values) - 1 and (np.diff(values) == 1).all():
                start = first
        if not (_ID_NAME.search(name) or _THING_NAME.fullmatch(name)):
            return cls(counts_from=start)
        distinct = pd.unique(values[np.isfinite(values)])
        return cls(frozenset(distinct[:_MANY].tolist()), not (distinct % 1).any(), start)

    def followed_by(self, later: "IdSigns", n_rows: int) -> "IdSigns":
        """`n_rows` is the number of rows before the later ones."""
        if not n_rows:
            return later
        goes_on = self.counts_from is not None and later.counts_from == self.counts_from + n_rows
        values = self.values if len(self.values) >= _MANY else self.values | later.values
        return IdSigns(values, self.whole and later.whole, self.counts_from if goes_on else None)

    def suggest_ids(self, name: str) -> bool:
        return self.whole and len(self.values) >= (_FEW if _ID_NAME.search(name) else _MANY)
