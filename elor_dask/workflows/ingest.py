"""From table files to a dataset store, in three passes: read, count, write."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from elor_dask.core.errors import ElorError, check_choice, warn
from elor_dask.core.hashing import Holdout
from elor_dask.core.sides import Split
from elor_dask.core.variables import BOOLEAN, NUMBER, Variable
from elor_dask.execution.blocks import check_survey_parts
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.formula.syntax import Formula
from elor_dask.formula.types import UNKNOWN, bound
from elor_dask.store.reading import Location, check_apart
from elor_dask.store.writing import check_target, staged
from elor_dask.tables.holdout import requested
from elor_dask.tables.ingestion.counting import RowCounter, TableCounts
from elor_dask.tables.ingestion.holding_out import hold_out
from elor_dask.tables.ingestion.roles import assign_roles
from elor_dask.tables.ingestion.scale import refuse_early, stated_scale, target_kind, with_scale
from elor_dask.tables.ingestion.scratch import ParsedTable, parse_table
from elor_dask.tables.ingestion.summary import IngestSummary, summarise
from elor_dask.tables.ingestion.writing import DatasetWriter, scratch_folder
from elor_dask.tables.learning import EncodingLearner, resolved
from elor_dask.tables.numeric_ids import warn_of_numeric_ids
from elor_dask.tables.options import DEFAULT_MAX_CATEGORIES, EncodingOptions
from elor_dask.tables.parsing.kinds import choose_formats, likely_kind, warn_of_totals
from elor_dask.tables.parsing.profile import CATEGORY, ParseRules, Seen
from elor_dask.tables.readers.base import Rules
from elor_dask.tables.readers.files import Paths, as_paths
from elor_dask.tables.readers.options import ReadingOptions, as_texts
from elor_dask.tables.readers.table import Table
from elor_dask.tables.table_column import TableColumn, check_aligned
from elor_dask.tables.target import Target


def ingest(
    files: Paths,
    data: Location,
    *,
    target: str,
    levels: Iterable[Any] | None = None,
    cuts: Iterable[float] | None = None,
    bins: int | None = None,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    reference: Mapping[str, str] | None = None,
    max_categories: int | None = DEFAULT_MAX_CATEGORIES,
    match_case: bool = False,
    text: Sequence[str] = (),
    tags: Mapping[str, str] | None = None,
    missing: str = "impute",
    na: Sequence[str] = (),
    weight: str | None = None,
    weight_type: str = "frequency",
    group: str | None = None,
    group2: str | None = None,
    strata: str | None = None,
    fpc: str | None = None,
    holdout: float = 0.0,
    holdout_after: Mapping[str, Any] | str | None = None,
    holdout_groups: Mapping[str, float] | str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    _job: Job = DEFAULT_JOB,
    _formula: Formula | None = None,
    _with_codes: bool = True,
    **reading: Any,
) -> IngestSummary:
    """Encode tables as a dataset store, on the active Dask scheduler.

    Parameters
    ----------
    files
        Paths, patterns or folders of CSV, TSV, Parquet, Excel, SPSS, Stata or SAS files.
    data
        The store to write.
    target, levels, cuts, bins
        The column to predict, and its labels from lowest to highest. A measured target is cut at
        `cuts`, each interval including its upper end, or into `bins` of equal frequency; `levels`
        then names the intervals.
    features, drop
        The only columns to predict from, or the columns not to.
    categorical, reference, max_categories, match_case
        Columns that hold labels though they look like numbers or ids; the category of a column
        that has no dummy; the number of categories past which the rarest are pooled (250 by
        default); and whether labels that differ only in letter case are different.
    text, tags
        Columns to hold as hashed tokens, for `text()` and `tags()` in a formula. `tags` gives each
        column's separator.
    missing, na
        "impute", "drop" or "error"; and more spellings of "missing", each as TEXT or COLUMN=TEXT.
    weight, weight_type, group
        The column of "frequency" or "sampling" weights, and that of clusters.
    group2, strata, fpc
        The column of clusters that cross those of `group`; or a survey's strata, and their
        population sizes or sampling fractions. A survey's weights are always "sampling".
    holdout, seed
        The share of rows to learn nothing from, and the seed that picks them.
    holdout_after, holdout_groups
        In place of `holdout`: the rows after some value of a column, as in {"date": "2024-06-30"};
        or all the rows of a share of a column's values, as in {"school": 0.2}.
    **reading
        separator, encoding, quote, decimal, date_order, header_line, skip_lines, ragged, sheet and
        not_na, for files that are ambiguous or broken.
    """
    roles = Target(target, *stated_scale(levels, cuts, bins), group=group)
    roles = replace(roles, group2=group2, strata=strata, fpc=fpc)
    check_survey_parts(roles.design)
    if weight is not None:
        if (strata or fpc) and weight_type == "frequency":
            weight_type = "sampling"
        roles = replace(roles, weight=weight, weight_type=weight_type)
    options = EncodingOptions(missing, max_categories, reference, as_texts(categorical), match_case)
    options = replace(options, bags=_bags(as_texts(text), tags or {}, _with_codes))
    _check_settings(weight, weight_type, holdout, seed)
    rule = requested(holdout, holdout_after, holdout_groups)
    reading_options = ReadingOptions.of(na=na, **reading)
    check_target(data, "dataset", overwrite)
    files = as_paths(files)
    check_apart(data, *files)
    named = [target, weight, *roles.design.values(), *as_texts(features), *as_texts(drop)]
    named += as_texts(categorical)
    expected = [str(name) for name in named if name is not None]
    table = Table(files, reading_options, expected, as_texts(reference), _job)
    options = resolved(options, table.header)
    roles, features, unnamed = assign_roles(table, roles, features, as_texts(drop))
    offered = features
    if _formula:
        others = [name for name in roles.design.values() if name not in features]
        features = _formula.columns(features, others, target=roles.column)
        options = options.for_formula(_formula, features)
    if unused := [name for name in options.bags if name not in features]:
        raise ElorError(
            f"Column {unused[0]!r} is named as text or tags, but is not among the features. Name "
            "it only once."
        )
    refuse_early(table, roles)
    if _formula and not _formula.is_auto:
        kinds = [options.kind(n, _declared_kind(table, n)) for n in features]
        bound(_formula, list(map(Variable, features, kinds)))
    rules = {n: options.rules(n) for n in features} | dict.fromkeys(unnamed, ParseRules(CATEGORY))
    rules = table.rules(rules | roles.rules | {n: rules[n] for n in options.ids})

    with staged(data, "dataset", overwrite, _job.listener) as draft:
        job = _job.writing_to(draft.folder)
        training: Split = Holdout.training(holdout, int(seed))
        if rule:
            column = TableColumn(files, reading_options, expected, rule.column, job)
            training, values = hold_out(job, draft, column, rule, roles, int(seed))
        parsed, rules = _read(table, rules, roles, scratch_folder(draft), job)
        if rule:
            check_aligned(values, parsed.n_rows)
        unnamed = [n for n in unnamed if parsed.profiles[n].counts[Seen.ABSENT] < parsed.n_rows]
        for name in unnamed:
            warn(f"{table.title}: left out {name}, which has no name. To use it, give it a header.")
        context = table.context(parsed.place)
        formats = options.with_separators(choose_formats(parsed.profiles, rules, context))
        warn_of_totals(parsed.profiles, parsed.n_rows, context)
        numbers = [n for n in features if formats[n].kind == NUMBER and n not in options.written]
        signs = {name: parsed.profiles[name].id_signs for name in numbers}
        warn_of_numeric_ids(signs, parsed.n_rows, context)
        maybe_ids = options.known_labels(
            features if _with_codes else options.unpooled, parsed.profiles
        )
        counter = RowCounter(formats, roles, training, maybe_ids)
        counts = counter.count(parsed, features)
        _check_rows(counts, parsed, roles)
        roles = with_scale(counter, parsed, counts, bins)
        spellings = {name: table.na(name) for name in features}
        learner = EncodingLearner(
            options, parsed.profiles, formats, context, spellings, _with_codes
        )
        partial = counts.training < parsed.n_rows
        encoding, left_out = learner.learn(
            counts.features,
            lambda kept: counter.count(parsed, kept, complete_only=True).features,
            partial,
        )
        encoding = replace(encoding, target=roles)
        codes = learner.codes(counts.features, encoding, left_out, partial)
        order = tuple(n for n in features if n not in left_out or n in {c.name for c in codes})
        used = {*order, roles.column, roles.weight, *roles.design.values()}
        needed = {name: form for name, form in formats.items() if name in used}
        on_request = max_categories not in (None, DEFAULT_MAX_CATEGORIES)
        writer = DatasetWriter(
            encoding, needed, True, float(holdout), int(seed), codes, order, on_request, training
        )
        written = writer.write(draft, parsed, np.float64 if counts.need_float64 else np.float32)
    for message in written.gaps.unseen_warnings(encoding):
        warn(message)
    left_out |= dict.fromkeys({*offered} - {*features}, "not in the formula")
    left_out |= dict.fromkeys(unnamed, "it has no name")
    return summarise(os.fspath(data), table, parsed, writer, written, left_out)


def _bags(text: Sequence[str], tags: Mapping[str, str], is_kept: bool) -> dict[str, str]:
    if (text or tags) and not is_kept:
        raise ElorError("text and tags are options of ingest. A fit takes them from its formula.")
    if not isinstance(tags, Mapping) or not all(isinstance(s, str) and s for s in tags.values()):
        raise ElorError(
            "tags must give each column's separator, as in {'genres': '|'} or --tags 'genres=|'."
        )
    if both := [name for name in text if name in tags]:
        raise ElorError(f"Column {both[0]!r} is named as both text and tags. Keep one.")
    return dict.fromkeys(text, "") | dict(tags)


def _declared_kind(table: Table, name: str) -> str:
    """What a file such as Parquet says of a column before any row is read."""
    declared = table.readers[0].declared_type(name) or pa.string()
    if pa.types.is_integer(declared) or pa.types.is_floating(declared):
        return NUMBER
    return BOOLEAN if pa.types.is_boolean(declared) else UNKNOWN


def _check_settings(weight: str | None, weight_type: str, holdout: Any, seed: Any) -> None:
    check_choice("--weight-type", weight_type, ["frequency", "sampling"])
    if weight is None and weight_type != "frequency":
        raise ElorError("--weight-type describes a column of weights. Name it with --weight.")
    if not isinstance(holdout, Real) or not 0 <= float(holdout) < 1:
        raise ElorError(f"--holdout must be a share from 0 up to 1, such as 0.2, not {holdout!r}.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise ElorError(f"--seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")


def _read(
    table: Table, rules: Rules, target: Target, folder: str, job: Job
) -> tuple[ParsedTable, dict[str, ParseRules]]:
    """The parsed table, and its rules with the kinds that parsing has settled."""
    parsed = parse_table(table, rules, folder, job)
    kind = target_kind(target, parsed.profiles[target.column])
    rules = {**rules, target.column: replace(rules[target.column], kind=kind)}
    # Codes such as 007 lose their spelling in a batch where they all look like numbers.
    if misread := [
        name
        for name, profile in parsed.profiles.items()
        if profile.converted and (rules[name].kind or likely_kind(profile)) == CATEGORY
    ]:
        rules |= {name: replace(rules[name], kind=CATEGORY) for name in misread}
        parsed = parse_table(table, rules, folder, job)
    table.warn_of_unused_na(rules, parsed.marked)
    return parsed, rules


def _check_rows(counts: TableCounts, parsed: ParsedTable, roles: Target) -> None:
    if not counts.labelled:
        raise ElorError(
            f"The target {roles.column!r} is missing in all {parsed.n_rows:,} rows. Check that it "
            "is the right column, and any --na."
        )
    if not counts.training:
        raise ElorError(
            f"All {counts.labelled:,} labelled rows are held out or have weight 0, so none is left "
            "to learn from. Hold out fewer (--holdout), or check the weights."
        )
    if counts.fractional_weights:
        warn(
            f"The weights in {roles.weight!r} are not whole numbers, yet count as frequencies. If "
            "they are survey weights, pass --weight-type sampling, or standard errors will be "
            "wrong."
        )
