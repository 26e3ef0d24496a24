"""Match an estimator's formula to its data, before any row is read."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.variables import BOOLEAN, CATEGORY, DATE, NUMBER, Variable
from elor_dask.estimators.inputs import is_frame, native
from elor_dask.estimators.pairing import is_column_of
from elor_dask.execution.partitions import is_lazy_frame
from elor_dask.execution.rows import Rows
from elor_dask.formula.syntax import Formula, spelling
from elor_dask.formula.types import UNKNOWN, bound
from elor_dask.store.model import Provenance
from elor_dask.tables.coding import as_variables
from elor_dask.tables.encoding import Encoding, EncodingOptions

_KINDS = {"b": BOOLEAN, "i": NUMBER, "u": NUMBER, "f": NUMBER, "M": DATE}


def target_in(X: Any, text: str | None) -> Any:
    """The column of the frame X that the formula's left side names, or None without one."""
    if text is None or (target := Formula.parse(text).target) is None:
        return None
    X = native(X)
    names = {str(name): name for name in X.columns} if is_frame(X) else {}
    if (name := spelling(target, list(names))) not in names:
        raise ElorError(f"X has no column {target!r}, the formula's target. Add it, or pass y.")
    return X[names[name]]


def used_columns(
    X: Any, text: str | None, options: EncodingOptions, design: Iterable[Any]
) -> tuple[Any, EncodingOptions]:
    """A frame's columns that the formula reads, and the options that encode them for it.

    `design` has the weights, groups, strata and fpc. As in a table file, their columns are terms
    only where the formula names them.
    """
    X = native(X)
    if text is None or not is_frame(X):
        return X, replace(options, coded=text is not None)
    formula, names = Formula.parse(text), list(map(str, X.columns))
    named = [own for own in _series(map(native, design)) if own.name in X.columns]
    namesakes = {str(own.name): is_column_of(X, own) for own in named}
    passed = [name for name in names if namesakes.get(name)]
    chosen = {*formula.columns([name for name in names if name not in passed], passed)}
    used = [name for name in names if name in chosen]
    written = {spelling(name, names) for call in formula.calls.values() for name in call.names}
    if doubtful := [name for name in used if name in namesakes and name not in written]:
        warn(
            f"The formula makes a predictor of {listing(doubtful)}. The weights, groups, strata or "
            "fpc have that name too, but were not taken from X as they are. To leave it out, drop "
            "it from X. To keep it without this warning, rename them."
        )
    unused = [name for name in names if name not in used]
    options = options.without(unused, names).for_formula(formula, used)
    if not formula.is_auto:
        dtypes = dict(zip(names, X.dtypes, strict=True))
        labelled = {spelling(name, names) for name in options.labelled}
        kinds = {n: CATEGORY if n in labelled - {*options.bags} else _kind(dtypes[n]) for n in used}
        bound(formula, [Variable(n, options.kind(n, kind)) for n, kind in kinds.items()])
    kept = [place for place, name in enumerate(names) if name in used]
    return X.iloc[:, kept] if unused else X, options


def _series(vectors: Iterable[Any]) -> list[Any]:
    """Those that have a name, and the columns of any that is a frame."""
    found = []
    for vector in vectors:
        if is_frame(vector) and vector.columns.is_unique:
            found += [vector[name] for name in vector.columns]
        elif isinstance(vector, pd.Series) or (is_lazy_frame(vector) and vector.ndim == 1):
            found.append(vector)
    return found


def _kind(dtype: Any) -> str:
    if isinstance(dtype, pd.CategoricalDtype):
        return CATEGORY
    return _KINDS.get(getattr(dtype, "kind", ""), UNKNOWN)


def for_formula(rows: Rows, provenance: Provenance, text: str | None) -> tuple[Rows, Provenance]:
    """The rows with one feature for each variable, and the encoding that gives them."""
    if text is None:
        return rows, provenance
    formula = Formula.parse(text)
    if provenance.encoding:
        encoding = Encoding.from_json(provenance.encoding)
    else:
        encoding = Encoding.of_matrix(rows.layout.feature_names, provenance.missing)
    names = encoding.columns  # a coded encoding was made for this formula, and has only its own
    if not all(column.coded for column in encoding.inputs):
        names = formula.columns(names, target=encoding.target.column if encoding.target else None)
    rows, encoding = as_variables(rows, encoding, names)
    if not formula.is_auto:
        bound(formula, encoding.variables)
    return rows, replace(provenance, encoding=encoding.to_json())
