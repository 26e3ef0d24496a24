"""A survey design, or two-way clusters: count its units, and check that it can give errors."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import hashed, select_rows
from elor_dask.model.record import SurveyRecord

_MOST_UNITS = 2_000_000  # their ids are held at once
_HASHED = 2**32  # an ingested table keeps only hashes of its strata, which are larger
# Rows that were `drawn` from the population, are among the design's `rows` since they are not held
# out, and are `used` in the fit; the first one's number; and the range of their fpc.
_MERGE = {"drawn": "sum", "rows": "sum", "used": "sum", "first": "min", "low": "min", "high": "max"}


@dataclass(frozen=True, eq=False)
class Survey:
    """The arrays have an entry for each stratum, in the order of the hashes in `strata`.

    sampled: its clusters, with those that have no row in the fit. So a subpopulation, whose other
        rows have weight 0, gets the errors of a domain of the whole design.
    fraction: the share of its population's clusters that those are.
    """

    record: SurveyRecord
    strata: np.ndarray
    sampled: np.ndarray
    fraction: np.ndarray


def read_survey(rows: Rows, levels: np.ndarray) -> Survey:
    """One look at the design's columns. It reads X only to tell which rows are dropped."""
    reduce = rows.reduce if rows.layout.drop_missing else rows.reduce_labels
    units = reduce("design", partial(_units, rows.layout, levels), _merged).reset_index()
    if "group2" in rows.survey_parts:
        counts = units[units["used"] > 0].groupby("stratum").size()
        if counts.min() < 2:
            raise ElorError(
                "Two-way clusters need at least two groups each way, and one of the columns has "
                "only one. Leave that column out."
            )
        record = SurveyRecord(rows.survey_parts, 1, int(counts.min()), int(counts.max()))
        return Survey(record, counts.index.to_numpy(), counts.to_numpy(), np.zeros(2))

    if has_clusters := "group" in rows.survey_parts:
        units = units.assign(drawn=1, rows=units["rows"] > 0, used=units["used"] > 0)
    strata = units.groupby("stratum").agg(_MERGE | {"label": "first"})
    unit = "cluster" if has_clusters else "row"
    fraction = _fractions(strata, unit) if "fpc" in rows.survey_parts else np.zeros(len(strata))
    # Held-out rows are no part of the design, which is then a smaller share of the population.
    kept = strata["rows"].to_numpy() > 0
    strata, fraction = (
        strata[kept],
        (fraction * (strata["rows"] / strata["drawn"]).to_numpy())[kept],
    )
    in_fit = strata["used"].to_numpy() > 0
    if len(lonely := strata[(strata["rows"] == 1) & (fraction < 1) & in_fit]):
        others = f" (and in {len(lonely) - 1:,} more)" if len(lonely) > 1 else ""
        raise ElorError(
            f"There is only one {unit} in {_name(lonely)}{others}, so its variance cannot be "
            f"estimated. Merge it with a similar stratum, or if the {unit} was certain to be "
            "sampled, give it an fpc of 1. To fit a subpopulation, keep the other rows, with "
            "weight 0."
        )
    record = SurveyRecord(rows.survey_parts, int(in_fit.sum()), int(strata["used"].sum()))
    if (fraction[in_fit] == 1).all():
        raise ElorError(
            f"By fpc, every {unit} of the population was sampled, and all errors would be 0. "
            "Check it, or leave it out."
        )
    if record.df < 1:
        raise ElorError(
            f"The rows in the fit lie in one {unit} of each stratum, which leaves the design no "
            "degrees of freedom. Fit more rows, or merge similar strata."
        )
    return Survey(record, strata.index.to_numpy(), strata["rows"].to_numpy(), fraction)


def _fractions(strata: pd.DataFrame, unit: str) -> np.ndarray:
    """As in R, fpc holds sampling fractions if none is above 1, and otherwise population sizes."""
    if len(bad := strata[strata["low"] < 0]):
        raise ElorError(
            f"fpc is negative in {_name(bad)}. Give the number of {unit}s in the stratum's "
            "population, or the share of them that was sampled."
        )
    if len(bad := strata[~np.isclose(strata["low"], strata["high"], rtol=1e-6, atol=0)]):
        first = bad.sort_values("first").iloc[0]
        raise ElorError(
            f"fpc varies within {_name(bad)}, from {first['low']:g} to {first['high']:g}. It "
            "describes a whole stratum, so give its rows one value, and check the strata."
        )
    fpc = strata["high"].to_numpy()
    if fpc.max() <= 1:
        return fpc
    if len(bad := strata[fpc < strata["drawn"]]):
        first = bad.sort_values("first").iloc[0]
        raise ElorError(
            f"fpc is {first['high']:g} in {_name(bad)}, from which {int(first['drawn']):,} {unit}s "
            f"were sampled. Give every stratum the number of {unit}s in its population, or every "
            "stratum the share of them that was sampled."
        )
    return strata["drawn"].to_numpy() / fpc


def _name(strata: pd.DataFrame) -> str:
    """Of the one that comes first in the data."""
    first = strata["first"].argmin()
    label, row = strata["label"].iloc[first], strata["first"].iloc[first]
    if pd.isna(label):
        return "the sample"
    if isinstance(label, float) and label > _HASHED:
        return f"the stratum of row {row:,} (counting from 0)"
    return f"stratum {str(label)!r}"


def _units(layout: Layout, levels: np.ndarray, block: Block) -> pd.DataFrame:
    """A line for each cluster of each stratum, or for each stratum if rows stand alone.

    With two-way clusters, each way takes the place of a stratum.
    """
    numbers = np.arange(block.start, block.start + len(block.X))
    used = np.zeros(len(numbers), bool)
    used[select_rows(block, layout, levels).numbers - block.start] = True
    known = np.ones(len(numbers), bool)
    training = known if layout.split is None else layout.split.mask(numbers)
    fpc = np.zeros(len(numbers)) if block.fpc is None else _as_numbers(block.fpc)
    if (missing := np.isnan(fpc) & used).any():
        raise ElorError(
            f"Row {numbers[missing.argmax()]:,} has no fpc. Give it that of its stratum."
        )
    for values in (block.group, block.group2, block.strata, fpc):
        if values is not None:
            known = known & ~pd.isna(values)  # the first pass refuses such a row, if it is used

    def ids(labels: np.ndarray | None) -> np.ndarray:
        return np.zeros(known.sum(), np.uint64) if labels is None else hashed(labels[known])

    stratum, cluster = ids(block.strata), ids(block.group)
    label = np.nan if block.strata is None else block.strata[known].astype(object)
    columns = {"drawn": 1, "rows": training[known], "used": used[known], "first": numbers[known]}
    columns |= {"low": fpc[known], "high": fpc[known], "label": label}
    units = pd.DataFrame(columns | {"stratum": stratum, "cluster": cluster})
    if block.group2 is not None:
        units = pd.concat([units, units.assign(stratum=np.uint64(1), cluster=ids(block.group2))])
    return _merged(units.set_index(["stratum", "cluster"]))


def _as_numbers(fpc: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(np.where(pd.isna(fpc), np.nan, fpc), np.float64)
    except (TypeError, ValueError) as error:
        raise ElorError(f"fpc must hold population sizes or sampling fractions: {error}.") from None


def _merged(*parts: pd.DataFrame) -> pd.DataFrame:
    units = pd.concat(parts).groupby(["stratum", "cluster"]).agg(_MERGE | {"label": "first"})
    if len(units) > _MOST_UNITS:
        raise ElorError(
            f"The design has over {_MOST_UNITS:,} clusters or strata, which is the limit. If each "
            "row was sampled alone, leave out the groups. One-way groups alone have no limit."
        )
    return units
