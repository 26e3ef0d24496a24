"""The end of a run: its tables on stdout, and its tables and plots in its folder."""

from collections.abc import Mapping, Sequence

import pandas as pd

from elor_dask.core.errors import listing, warn
from elor_dask.experiments.paper.charts import nemenyi_diagrams, split_scores
from elor_dask.experiments.paper.published import PAPER_RANKS
from elor_dask.experiments.paper.ranks import ALPHA
from elor_dask.experiments.paper.running import Cell
from elor_dask.experiments.paper.tables import (
    ALL,
    MEASURES,
    Comparison,
    comparisons,
    means_table,
    scores_table,
)
from elor_dask.experiments.records import Record, RunFolder
from elor_dask.report.text import print_table
from elor_dask.store.moving import remove

_DIAGRAMS = {
    title: f"nemenyi-{title.lower().replace(' ', '-')}.png" for title in (*PAPER_RANKS, ALL)
}
_TESTS = {"ranks.csv": "rank_table", "friedman.csv": "friedman_table", "holm.csv": "holm_table"}
_SPLITS = "splits.png"
_FEWEST_SETS = 5
_METHODS_ACROSS = 7
_SHORT = {
    "accuracy": "acc",
    "kendall_tau_b": "tau_b",
    "weighted_kappa": "kappa",
    "paper_average": "paper",
}
_TEST_ROWS = {"F": ("f", ".2f"), "p": ("p", ".1g"), "CD": ("critical_difference", ".2f")}


def summarise(
    folder: RunFolder, results: Mapping[Cell, Record], methods: Sequence[str], control: str
) -> list[str]:
    """Write and print the results, and return the names of the files."""
    scores = scores_table(results, methods)
    means = means_table(scores)
    compared, one_set = comparisons(means, methods, control), scores["set"].nunique() == 1
    files = {"scores.csv": _csv(scores.set_index("set")), "means.csv": _csv(means)}
    for name, table in _TESTS.items():
        parts = {each.title: getattr(each, table) for each in compared}
        if parts := {title: part for title, part in parts.items() if part is not None}:
            files[name] = _csv(pd.concat(parts, names=["comparison"]))
    files |= {_DIAGRAMS[each.title]: nemenyi_diagrams(each) for each in compared}
    if one_set and scores["mae"].notna().any():
        files[_SPLITS] = split_scores(scores)
    for name in {*_TESTS, *_DIAGRAMS.values(), _SPLITS} - files.keys():
        remove(f"{folder.url}/{name}")  # left by a run with other sets or methods
    for name, content in files.items():
        folder.write(name, content)

    (_print_one_set if one_set else _print_errors)(means)
    for each in compared:
        _print_comparison(each)
    _print_troubles(scores)
    if compared and len(compared[0].sets) < _FEWEST_SETS:
        warn(f"With fewer than {_FEWEST_SETS} sets, the tests' p-values are only rough.")
    return list(files)


def _csv(table: pd.DataFrame) -> bytes:
    return table.to_csv(float_format="%.6g", lineterminator="\n").encode()


def _formatted(table: pd.DataFrame, form: str, missing: str = "") -> pd.DataFrame:
    return table.map(lambda value: missing if pd.isna(value) else format(value, form))


def _print(table: pd.DataFrame, corner: str, title: str) -> None:
    print_table([corner, *table.rename(columns=_SHORT)], table.itertuples(), title)


def _print_one_set(means: pd.DataFrame) -> None:
    means = means.droplevel("set").sort_values("mae", kind="stable")
    table = _formatted(means[["accuracy", "mae", "mae_sd", *MEASURES[2:]]], ".3f")
    table.loc[means["failed_splits"] > 0] = "failed"
    _print(table, "method", f"Mean test scores over {means['splits'].max()} split(s)")


def _print_errors(means: pd.DataFrame) -> None:
    """Print a few methods at a time, so that the table fits a terminal."""
    table = means["mae"].unstack("method").loc[means.index.unique("set")]
    splits, methods = means["splits"].groupby("set").max(), means.index.unique("method")
    table = _formatted(table, ".3f", "failed").rename(lambda name: f"{name} ({splits[name]})")
    for first in range(0, len(methods), _METHODS_ACROSS):
        some = methods[first : first + _METHODS_ACROSS]
        _print(table[some], "set (splits)", "" if first else "Mean test MAE")


def _print_comparison(comparison: Comparison) -> None:
    holm, measures = comparison.holm_table, list(comparison.ranks)
    table = _formatted(comparison.rank_table.filter([*measures, "average", "paper_average"]), ".2f")
    for label, (column, form) in _TEST_ROWS.items():
        table.loc[label] = _formatted(comparison.friedman_table, form)[column]
    differing = set() if holm is None else set(holm.index[holm["adjusted_p"] < ALPHA])
    for measure in measures:
        table[measure] += ["*" if (measure, row) in differing else " " for row in table.index]
    title = f"{comparison.title}: mean ranks over {len(comparison.sets)} sets"
    _print(table.fillna(""), "method", f"{title}, Friedman's F and Nemenyi's CD")
    if holm is None:
        print("Holm's test needs one of these methods as its --control")
    else:
        print(f"* differs from {comparison.control} by Holm's test at {ALPHA:.0%}")


def _print_troubles(scores: pd.DataFrame) -> None:
    rows = []
    for (method, name), group in scores.groupby(["method", "set"], sort=False):
        n_splits, n_trials = len(group), group["trials"].sum()
        for column, count, total in [
            ("error", group["error"].count(), f"{n_splits} split(s) failed"),
            ("note", group["note"].count(), f"{n_splits} split(s) in doubt"),
            ("first_failure", group["failed_trials"].sum(), f"{n_trials} trials failed"),
        ]:
            if count:
                rows.append([method, name, f"{count} of {total}", group[column].dropna().iloc[0]])
    if rows:
        print_table(["method", "set", "what", "the first"], rows, "Trouble", n_left=4)
    if failed := list(scores.loc[scores["error"].notna(), "method"].unique()):
        warn(f"{listing(failed)} failed on some splits. A method ranks last on a set where it did.")
