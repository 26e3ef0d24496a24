"""Marginal effects with some variables held at chosen values, and within subgroups of the rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.variables import DATE
from elor_dask.fitting.first_pass import on_selection, sample_size
from elor_dask.inference.effects import Effects
from elor_dask.inference.subgroups import (
    MOST_SUBGROUPS,
    UNKNOWN,
    check_count,
    held_at,
    merged,
    subgroup_sums,
)
from elor_dask.inference.variables import Covariate

_MOST_COMBINATIONS = 100
_EPOCH, _DAY = pd.Timestamp(0), pd.Timedelta(days=1)


def effects_within(
    effects: Effects,
    at: Mapping[str, Any] | None,
    by: Sequence[str] | str | None,
    confidence: float,
) -> pd.DataFrame:
    """The table of effects for each subgroup and each combination of values, from one pass."""
    model, rows = effects.model, effects.observed.rows
    if not isinstance(at := {} if at is None else at, Mapping):
        raise ElorError(f"at must be a dict, as in at={{'age': [30, 60]}}, not {at!r}.")
    held = _variables(effects, "at", list(at))
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    splits = _variables(effects, "by", names)
    if both := [variable.name for variable in held if variable in splits]:
        raise ElorError(
            f"at and by both have {listing(both)}. Hold a column fixed, or split by it."
        )
    for variable in splits:
        check_count(len(variable.labels or ()))
    columns = effects.encoding["columns"] if effects.encoding else []
    dates = {column["name"] for column in columns if column["kind"] == DATE}
    choices = [_choices(variable, at[variable.name], variable.name in dates) for variable in held]
    if (count := prod(map(len, choices))) > _MOST_COMBINATIONS:
        raise ElorError(
            f"at has {count:,} combinations of values, and the limit is {_MOST_COMBINATIONS}. "
            "Give fewer values."
        )
    combinations = list(product(*choices))
    features = np.concatenate([np.empty(0, int), *(variable.features for variable in held)])
    states = [np.concatenate([[], *(state for _, state in each)]) for each in combinations]

    room = max(sample_size(rows.n_features), 100 * MOST_SUBGROUPS)
    summarise = partial(subgroup_sums, model, effects.variables, splits, features, states, room)
    on_block = partial(on_selection, summarise, rows.layout, model.levels)
    tables = []
    for key, subgroup in sorted(rows.reduce("effects", on_block, partial(merged, room)).items()):
        own = [_label(v, value, v.name in dates) for v, value in zip(splits, key, strict=True)]
        for chosen, state, mean in zip(combinations, states, subgroup.means, strict=True):
            sample = replace(subgroup.sample, X=held_at(subgroup.sample.X, features, state))
            table = effects.on(sample).table(mean, 0.0, confidence)
            values = zip([*splits, *held], [*own, *(value for value, _ in chosen)], strict=True)
            for place, (variable, value) in enumerate(values):
                name = variable.name
                while name in table:
                    name += "_"
                table.insert(place, name, value)
            tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _variables(effects: Effects, argument: str, names: list[Any]) -> list[Covariate]:
    n_features = len(effects.model.feature_names)  # a part such as weekday(t) comes after these
    known = {each.name: each for each in effects.variables if each.features[0] < n_features}
    for name in names:
        if not isinstance(name, str) or name not in known:
            found = repr(name) if np.isscalar(name) else f"a {type(name).__name__}"
            cure = " For any other subgroup, pass its rows alone as X." * (argument == "by")
            raise ElorError(
                f"{argument} must name columns that have effects ({listing(known)}), and it has "
                f"{found}.{cure}"
            )
    return [known[name] for name in dict.fromkeys(names)]


def _choices(variable: Covariate, values: Any, is_date: bool) -> list[tuple[Any, np.ndarray]]:
    """Each value, and the state of the variable's features there."""
    values = list(values) if pd.api.types.is_list_like(values) else [values]
    if not values:
        raise ElorError(f"at has no value for {variable.name!r}. Give one, or leave it out.")
    return [(value, _state(variable, value, is_date)) for value in values]


def _state(variable: Covariate, value: Any, is_date: bool) -> np.ndarray:
    number = np.nan
    with suppress(TypeError, ValueError):
        if not is_date:
            number = float(value)
        elif not pd.api.types.is_number(value):  # pandas would read a year as nanoseconds
            number = (pd.to_datetime(value, utc=True).tz_localize(None) - _EPOCH) / _DAY
    if variable.labels:
        for text in (str(value), f"{number:.15g}"):
            if text in variable.labels:
                return variable.states[variable.labels.index(text)]
        wanted = f"one of {listing(variable.labels, 20)}"
    elif np.isfinite(number):
        return np.append(number, np.zeros(len(variable.features) - 1))  # and not missing
    else:
        wanted = "a date, such as '2024-03-01'" if is_date else "a finite number"
    raise ElorError(f"In at, {variable.name!r} must be {wanted}, not {value!r}.")


def _label(variable: Covariate, key: float, is_date: bool) -> Any:
    if key == UNKNOWN:
        return pd.NaT if is_date else np.nan
    if variable.labels:
        return variable.labels[int(key)]
    return (_EPOCH + key * _DAY).round("s") if is_date else key
