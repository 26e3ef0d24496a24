"""Results of commands, as sentences and tables in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from elor_dask.core.errors import how_many, printable
from elor_dask.design.bags import SparseSlopes
from elor_dask.fitting.selection import level_factors
from elor_dask.model.model import Model
from elor_dask.model.record import FALLBACK
from elor_dask.report.heading import total_weight
from elor_dask.report.wording import candidate_table

_PIPED_WIDTH = 10_000  # where nobody is looking at a terminal, never wrap or cut a cell


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    title: str = "",
    n_left: int = 1,
    stderr: bool = False,
) -> None:
    """The first `n_left` columns are text, and the rest numbers. Nothing is read as markup."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    plain = partial(printable, one_line=True)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(map(plain, header)):
        table.add_column(name, justify="left" if index < n_left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console.print(f"\n{plain(title)}" if title else "", style="bold")
    console.print(table)


def describe_fit(model: Model) -> str:
    settings, record = model.settings, model.record
    what = (
        f"One {settings.base} model"
        if settings.single
        else f"ELOR with {model.present.sum()} {settings.base} members and {settings.fusion} fusion"
    )
    passes = f"{record.n_passes} pass{'es' * (record.n_passes > 1)}"
    outcome = f"{'Converged' if record.converged else 'Did not converge'} in {passes}."
    if settings.solver == "incremental" and record.converged:
        outcome = "Fitted in one incremental pass."
    if single := getattr(model, "mixed_with", None):
        outcome += f"\nOn so few rows, {single.share:.0%} of each probability is one model's."
    elif record.of_kind(FALLBACK):
        outcome += "\nThe simple rule did as well as the learned fusion, and stands in for it."
    left_out = "; ".join(f"{count:,} ({reason})" for reason, count in record.left_out.items())
    if isinstance(model, Model) and (kernel := model.design.kernel):
        outcome += (
            f"\nGaussian kernel with gamma {kernel.gamma:.4g}, on {len(kernel.landmarks):,} "
            f"landmarks of effective rank {kernel.rank:,}."
        )
    is_sparse = isinstance(model, Model) and isinstance(model.terms[0], SparseSlopes)
    n_features = model.design.width if is_sparse else len(model.feature_names)
    return (
        f"{what}, fitted on {model.level_counts.sum():,} rows{_weights(model)} and "
        f"{how_many(n_features, 'feature')}. {outcome}"
    ) + (f"\nRows not used: {left_out}." if left_out else "")


def _weights(model: Model) -> str:
    """What the rows' weights sum to, or nothing if they have none."""
    settings, counts = model.settings, model.level_counts
    unweighted = counts * level_factors(settings, model.levels, counts, counts.sum())
    if np.allclose(model.level_weights, unweighted, rtol=1e-9, atol=0):
        return ""
    total, is_rescaled = total_weight(model)
    shown = f"{total:,.2f}".removesuffix(".00") if total >= 1 else f"{total:.3g}"
    is_sampled = settings.weight_type == "sampling"
    what = "sampling " * is_sampled + "weights" + ", rescaled," * is_rescaled
    has_class_weights = isinstance(settings.class_weight, Mapping) and is_rescaled == is_sampled
    how = " with the class weights" * has_class_weights
    return f" (their {what} sum to {shown}{how})"


def print_counts(counts: Mapping[Any, int]) -> None:
    print_table(["predicted", "rows"], ([str(label), f"{n:,}"] for label, n in counts.items()))


def print_candidates(candidates: Sequence[Mapping[str, Any]], most: int) -> None:
    shown = candidates[:most]
    title = f"The best {len(shown)} of {len(candidates)} candidates, by cross-validation"
    print_table(*candidate_table(shown, digits=4), title, n_left=0)
