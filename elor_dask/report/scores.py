"""The result of `evaluate`, as sentences and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.core.measures import FROM_CONFUSION, FROM_PROBABILITIES, LOWER_IS_BETTER
from elor_dask.core.variables import MISSING
from elor_dask.report.text import print_table

Result = Mapping[str, Any]
BASELINE = "training shares"
MEASURES = (*FROM_CONFUSION, *FROM_PROBABILITIES)
_IN_BREAKDOWN = ("rps", "mae", "accuracy")


def describe_rows(result: Result) -> str:
    which = {
        "holdout": "rows that were held out of training",
        "train": "training rows, on which a model looks better than it is",
        "all": "rows, which include the training rows" if result["training_data"] else "rows",
    }[result["rows"]]
    how = f": those with {result['held_out_by']}" if result["held_out_by"] else ""
    return f"Scored {result['n_rows']:,} {which}{how}."


def verdict(result: Result) -> str:
    """How the model's probabilities compare with the baseline's."""
    own, baseline = result["rps"], result["baseline"]["rps"]
    figures = f"its rps is {own:.4f}, against {baseline:.4f}"
    if result["loses_to_baseline"]:
        text = (
            f"The model loses to the training shares: {figures}. On these rows, its probabilities "
            "are worse than the levels' shares in training, which ignore the features."
        )
    else:
        outcome = "ties with" if f"{own:.4f}" == f"{baseline:.4f}" else "beats"
        text = f"The model {outcome} the training shares, which ignore the features: {figures}."
    totals = np.sum(result["confusion"], axis=1)
    levels = zip(result["levels"], result["training_shares"], totals, strict=True)
    if unlearned := [level for level, share, total in levels if total and not share]:
        text += (
            f" No training row had the level(s) {listing(unlearned)}, so those rows are all "
            "predicted wrongly, and they swamp log_loss."
        )
    return text


def measure_cell(value: float) -> str:
    """A measure of agreement is undefined if all the predictions, or all the labels, are one."""
    return "n/a" if np.isnan(value) else f"{value:z.4f}"


def better(measure: str) -> str:
    return "lower" if measure in LOWER_IS_BETTER else "higher"


def print_measures(results: Mapping[str, Result]) -> None:
    """Of models that had the same training rows, and so the same baseline."""
    columns = {**results, BASELINE: next(iter(results.values()))["baseline"]}
    rows = (
        [name, better(name), *(measure_cell(result[name]) for result in columns.values())]
        for name in MEASURES
    )
    print_table(["measure", "better", *columns], rows, n_left=2)


def print_confusion(result: Result) -> None:
    labels = [str(label) for label in result["levels"]]
    rows = (
        [label, *(f"{cell:,.0f}" if cell % 1 == 0 else f"{cell:,.2f}" for cell in cells)]
        for label, cells in zip(labels, result["confusion"], strict=True)
    )
    print_table(["true \\ predicted", *labels], rows)


def print_breakdown(column: str, groups: Sequence[Result]) -> None:
    def cells(group: Result) -> list[str]:
        scores = (own[name] for name in _IN_BREAKDOWN for own in (group, group["baseline"]))
        loses = "loses" if group["loses_to_baseline"] else ""
        return [_label(group), f"{group['n_rows']:,}", *map(measure_cell, scores), loses]

    header = [title for name in _IN_BREAKDOWN for title in (name, "shares")]
    title = f"By {column}, with the training shares' score beside each of the model's"
    print_table([column, "rows", *header, ""], map(cells, groups), title)


def breakdown_verdict(column: str, groups: Sequence[Result]) -> str:
    if not (losing := [_label(group) for group in groups if group["loses_to_baseline"]]):
        return f"By rps, the model loses to the training shares for no value of {column!r}."
    return (
        f"By rps, the model loses to the training shares for {len(losing):,} of the "
        f"{len(groups):,} values of {column!r}: {listing(losing)}."
    )


def _label(group: Result) -> str:
    return MISSING if group["value"] is None else str(group["value"])
