"""Fit a model on a dataset, and write it to a store."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from typing import Any

from sklearn.base import clone

from elor_dask.core.errors import ElorError, check_choice, warn
from elor_dask.core.sides import Split
from elor_dask.estimators.base import COLUMN_ARGUMENTS, OrdinalEstimator
from elor_dask.estimators.elor import ELOR
from elor_dask.estimators.formulas import for_formula
from elor_dask.estimators.loading import load
from elor_dask.estimators.training import fit_rows
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import find_levels, for_survey
from elor_dask.fitting.training import check_solver
from elor_dask.formula.syntax import Formula
from elor_dask.model.settings import Settings
from elor_dask.store.dataset import Dataset, open_dataset
from elor_dask.store.journal import Journal
from elor_dask.store.model import Provenance, check_storable, write_model
from elor_dask.store.moving import remove
from elor_dask.store.reading import Location
from elor_dask.tables.holdout import ColumnHoldout
from elor_dask.tables.missing import with_missing
from elor_dask.tables.options import EncodingOptions
from elor_dask.tables.parsing.text import fold, plain_number
from elor_dask.tables.stored_codes import ids_among, with_codes
from elor_dask.workflows.column_arguments import warn_of_unused_arguments
from elor_dask.workflows.datasets import (
    array_options,
    is_table,
    refuse_array_options,
    refuse_table_options,
)
from elor_dask.workflows.holdout import Asked, asked_for, identified, training_split
from elor_dask.workflows.ingest import ingest
from elor_dask.workflows.runs import running

_STORE_OPTIONS = ("levels", "missing", "weight_type")  # for a store that we did not write


def fit(
    data: Any,
    model: Location,
    estimator: Any = None,
    *,
    holdout: float | None = None,
    holdout_after: Mapping[str, Any] | str | None = None,
    holdout_groups: Mapping[str, float] | str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    _job: Job = DEFAULT_JOB,
    **table_options: Any,
) -> Any:
    """Fit a copy of `estimator` on a dataset store or a table, save it as `model` and return it.

    The default estimator is `ELOR()`. `holdout` is the share of rows to keep out of training, for
    `evaluate`; it defaults to the share that `ingest` was given. `seed` chooses those rows and
    replaces the estimator's `random_state`. A table takes the options of `ingest`. In a store, `x`,
    `y`, `weight`, `group`, `group2`, `strata` and `fpc` name the arrays, and one that is not ours
    also takes `levels`, `missing` and `weight_type`.

    In place of `holdout`, `holdout_after={"date": "2024-06-30"}` holds out the rows whose number,
    date or time is greater than that, and `holdout_groups={"school": 0.2}` all the rows of that
    share of a column's values. A row with no value there is neither fitted nor scored.

    Each pass is checkpointed beside `model`. `resume` continues a fit that was cut short, and
    refuses if the data or the settings have changed.
    """
    estimator = prepared(estimator, seed)
    check_storable(estimator._settings())
    check_solver(estimator._settings())
    held = asked_for(holdout, holdout_after, holdout_groups)
    with training_run(
        _job, "fit", data, model, estimator, held, seed, overwrite, resume, table_options, {}
    ) as training:
        if training is None:
            return load(model)
        fit_rows(estimator, *training)
    return estimator


@contextmanager
def training_run(
    job: Job,
    verb: str,
    data: Any,
    model: Location,
    estimator: OrdinalEstimator,
    holdout: Asked,
    seed: int | None,
    overwrite: bool,
    resume: bool,
    table_options: dict[str, Any],
    search: dict[str, Any],
) -> Iterator[tuple[Rows, Settings, Any, Provenance] | None]:
    """Yield what `fit_rows` needs, and then save the estimator. None if `model` is finished.

    `search` has the options of `tune`. An ingested table and every pass are checkpointed.
    """
    settings, arguments = estimator._settings(), estimator._arguments()
    rule = holdout if isinstance(holdout, ColumnHoldout) else None
    holding = rule.argument if rule else {"holdout": holdout}
    # All that the result depends on beside the data, under the names that a refusal would give.
    named = {item.name: getattr(settings, item.name) for item in fields(settings)}
    named |= arguments | search | holding | {"seed": (settings.seed, seed)}
    named |= {f"the table option {name}": value for name, value in table_options.items()}
    arrays = [array_options(table_options) | ({"holdout": rule.column} if rule else {}), {}]
    with running(job, verb, data, model, "model", named, overwrite, resume, arrays) as (job, draft):
        if draft is None:
            yield None
            return
        if is_table(data):
            defaults = {name: arguments.get(name) for name in ("levels", *COLUMN_ARGUMENTS)}
            defaults |= holding | {"seed": settings.seed}
            if "weight" in table_options:
                defaults["weight_type"] = settings.weight_type
            defaults |= _from_formula(settings.all_terms, table_options)
            path = f"{draft.folder.path}/data"
            opened = dataset = _ingested(job, data, path, defaults, table_options)
        else:
            opened = dataset = _opened(data, table_options, settings.all_terms)
            if settings.all_terms:
                dataset = with_ids(opened, Formula.parse(settings.all_terms))
            warn_of_unused_arguments(data, dataset, arguments)
        scratch = f"{draft.folder.path}/sides"
        split, record = training_split(job, opened, holdout, seed, settings.seed, scratch)
        job = replace(job, journal=Journal(f"{draft.folder.path}/stages", job.listener))
        yield _training_rows(job, dataset, estimator, split, record, table_options)
        write_model(draft, estimator._model, estimator._provenance)


def prepared(estimator: Any, seed: int | None) -> OrdinalEstimator:
    """An unfitted copy of the estimator, or a default one, with the seed set."""
    if estimator is not None and not isinstance(estimator, OrdinalEstimator):
        raise ElorError(f"estimator must be an ELOR or one of its base models, not {estimator!r}.")
    estimator = ELOR() if estimator is None else clone(estimator)
    return estimator if seed is None else estimator.set_params(random_state=seed)


def _training_rows(
    job: Job,
    dataset: Dataset,
    estimator: OrdinalEstimator,
    split: Split | None,
    record: dict[str, Any],
    table_options: dict[str, Any],
) -> tuple[Rows, Settings, Any, Provenance]:
    """The training rows, with the settings, levels and origin of a model fitted on them."""
    settings, arguments = estimator._settings(), estimator._arguments()
    if "sampling" in (dataset.header.get("weight_type"), table_options.get("weight_type")):
        settings = replace(settings, weight_type="sampling")
    rows = dataset.rows().with_job(job).with_layout(split=split)
    settings = for_survey(settings, rows)
    settings.covariance_type(rows.weighted, rows.grouped)
    encoding = dataset.encoding
    _check_target(settings.all_terms, encoding)
    if not dataset.header:
        arguments = arguments | _store_arguments(dataset, table_options)
    elif rows.layout.drop_missing and not encoding:
        arguments = arguments | {"missing": "drop"}
    provenance = Provenance(dataset.named, encoding, arguments)
    rows, provenance = for_formula(rows, provenance, settings.all_terms)
    levels = find_levels(rows, arguments["levels"])
    training = identified(rows, levels, record)
    if not encoding:
        training["arrays"] = dataset.names | array_options(table_options)
    if not dataset.header and not provenance.encoding:
        policy = arguments.get("missing") or "impute"
        asked = dataset.marks_missing or "missing" in table_options or policy != "impute"
        if asked and dataset.arrays["X"].dtype.kind == "f":
            rows, found = with_missing(rows, policy)
            provenance = replace(provenance, encoding=found.to_json() if found else None)
    return rows, settings, levels, replace(provenance, training=training)


def _from_formula(text: str | None, table_options: dict[str, Any]) -> dict[str, Any]:
    """The options of `ingest` that a formula supplies."""
    if text is None:
        return {}
    formula = Formula.parse(text)
    _refuse_other_target(formula, table_options.get("target"))
    return {"_formula": formula, "target": formula.target}


def _check_target(text: str | None, encoding: dict[str, Any] | None) -> None:
    if text is not None and encoding and encoding["target"]:
        _refuse_other_target(Formula.parse(text), encoding["target"]["column"])


def _refuse_other_target(formula: Formula, target: str | None) -> None:
    if formula.target and target and fold(formula.target) != fold(target):
        raise ElorError(
            f"The formula predicts {formula.target!r}, but the target is {target!r}. Name one."
        )


def _store_arguments(dataset: Dataset, options: dict[str, Any]) -> dict[str, Any]:
    """The estimator's arguments that were given as options, for somebody else's store."""
    check_choice("--missing", options.get("missing"), ["impute", "drop", "error", None])
    check_choice("--weight-type", options.get("weight_type"), ["frequency", "sampling", None])
    if "weight_type" in options and "weight" not in dataset.arrays:
        raise ElorError("--weight-type describes an array of weights. Name it with --weight.")
    given = {name: options[name] for name in ("levels", "missing") if options.get(name) is not None}
    labels = dataset.layout.coded_levels
    if (
        "levels" in given
        and (dataset.arrays["y"] if labels is None else labels).dtype.kind in "iuf"
    ):
        # The command line gives text.
        numbers = [plain_number(str(label)) for label in given["levels"]]
        if None not in numbers:
            given["levels"] = [int(x) if x is not None and x % 1 == 0 else x for x in numbers]
    return given


def _opened(data: Location, table_options: dict[str, Any], formula: str | None) -> Dataset:
    given = array_options(table_options)
    dataset = open_dataset(data, given, for_formula=formula is not None)
    refuse_table_options(data, table_options, () if dataset.header else _STORE_OPTIONS)
    has_own_names = (dataset.names["x"], dataset.names.get("y")) != ("X", "y")
    for name in ("weight", "group"):
        if has_own_names and name in dataset.names and name not in given:
            warn(
                f"The array {name!r} in {data} is taken as the rows' {name}s. Confirm that "
                f"with --{name} {name}, or use none with --{name} ''."
            )
    return dataset


def with_ids(dataset: Dataset, formula: Formula) -> Dataset:
    """The dataset with codes in place of dummies, for the formula's columns of ids."""
    if not dataset.coded_columns or not dataset.encoding:
        return dataset
    _refuse_other_target(formula, target := dataset.encoding["target"]["column"])
    offered = [name for name in dataset.table_columns if name not in dataset.token_columns]
    used = formula.columns(offered, dataset.token_columns, target=target)
    if not used:
        raise ElorError(
            f"{dataset.path} holds only tokens, and auto takes none. Write text(column)."
        )
    return with_codes(
        dataset, ids_among(dataset, used, EncodingOptions().for_formula(formula, used))
    )


def _ingested(
    job: Job, data: Any, path: str, defaults: dict[str, Any], table_options: dict[str, Any]
) -> Dataset:
    refuse_array_options(table_options)
    if "target" not in table_options and not defaults.get("target"):
        raise ElorError("A table needs the name of its target column: --target COLUMN (target=).")
    if "cuts" in table_options or "bins" in table_options:
        del defaults["levels"]
    defaults = {name: value for name, value in defaults.items() if value is not None}
    defaults.setdefault("max_categories", None)  # a formula then pools no column that it shrinks
    with suppress(ElorError):  # an earlier try may have ingested the table already
        return open_dataset(path)
    remove(path)
    # This store serves one fit, so X holds all that is needed.
    summary = ingest(data, path, _job=job, _with_codes=False, **defaults | table_options)
    job.listener.ingested(summary)
    return open_dataset(path)
