"""One cell: a family of methods on one split, tuned on the training rows and scored on the rest."""

import time
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from elor_dask.core.decisions import decide
from elor_dask.core.measures import FROM_CONFUSION, confusion_matrix, row_rps
from elor_dask.experiments.paper.fitter import Candidate, Fitter, Fold, Prediction
from elor_dask.experiments.paper.methods import FAMILIES, Family
from elor_dask.experiments.paper.protocol import N_FOLDS, Protocol
from elor_dask.experiments.paper.published import PAPER_MEASURES
from elor_dask.experiments.paper.splits import Split, stratified_folds

# These count as a method's failure, and are recorded. Others, like MemoryError, stop the run.
_FAILURES = (ValueError, ArithmeticError, RuntimeError)


def run_cell(family_name: str, split: Split, protocol: Protocol) -> dict[str, Any]:
    """Return each method's measures or its "error", and a count of the trials that failed."""
    family, began = FAMILIES[family_name], time.thread_time()
    with threadpool_limits(1):
        candidates = family.candidates(protocol)
        errors, failures = _cross_validate(family, candidates, split, protocol)
        chosen = {
            method: int(row.argmin())
            for method, row in zip(family.tuned, errors, strict=True)
            if np.isfinite(row.min())
        }
        methods = {method: {"error": failures[0]} for method in family.methods if failures}
        methods |= _score_chosen(family, candidates, chosen, split, protocol)
    return {
        "methods": methods,
        "trials": len(candidates) * N_FOLDS * (len(candidates) > 1),
        "failed_trials": len(failures),
        "first_failure": failures[0] if failures else None,
        "data": split.digest,
        "cpu_seconds": time.thread_time() - began,
    }


def prepare(
    family: Family, X: np.ndarray, ranks: np.ndarray, X_new: np.ndarray, protocol: Protocol
) -> tuple[Fitter, np.ndarray]:
    """Return the fitter, and the levels present in training, which its predicted ranks index."""
    present, compact = np.unique(ranks, return_inverse=True)
    columns = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()).fit(X)
    fold = Fold(columns.transform(X), compact, columns.transform(X_new), protocol)
    return family.fitter(fold), present


def _cross_validate(
    family: Family, candidates: list[Candidate], split: Split, protocol: Protocol
) -> tuple[np.ndarray, list[str]]:
    """Return the (methods, candidates) absolute errors, infinite if a fit failed, and why."""
    errors, failures = np.zeros((len(family.tuned), len(candidates))), list[str]()
    X, ranks = split.X, split.ranks
    folds = stratified_folds(ranks, N_FOLDS, protocol.seed, split.number)
    for fold in np.unique(folds) if len(candidates) > 1 else ():
        held = folds == fold
        fitter, present = prepare(family, X[~held], ranks[~held], X[held], protocol)
        for index, candidate in enumerate(candidates):
            try:
                found = np.array([prediction.ranks for prediction in fitter.trial(candidate)])
                errors[:, index] += np.abs(present[found] - ranks[held]).sum(axis=1)
            except _FAILURES as error:
                errors[:, index] = np.inf
                failures.append(_describe(error, candidate))
    return errors, failures


def _score_chosen(
    family: Family,
    candidates: list[Candidate],
    chosen: dict[str, int],
    split: Split,
    protocol: Protocol,
) -> dict[str, Any]:
    if family.learned and family.tuned[0] in chosen:
        chosen = chosen | {family.learned: chosen[family.tuned[0]]}
    fitter, present = prepare(family, split.X, split.ranks, split.X_test, protocol)
    results: dict[str, Any] = {}
    fits: dict[int, list[Prediction]] = {}
    notes: dict[int, list[str]] = {}
    # The learned fusion goes first, so that the other rules can reuse its fit if it succeeds.
    for method in sorted(chosen, key=lambda method: method != family.learned):
        index = chosen[method]
        try:
            if index not in fits:
                fits[index] = fitter.final(candidates[index], method == family.learned)
                notes[index] = fitter.notes
        except _FAILURES as error:
            results[method] = {"error": _describe(error, candidates[index])}
            continue
        measures = _measure(fits[index][family.methods.index(method)], present, split)
        results[method] = {"chosen": candidates[index], "notes": notes[index], **measures}
    return results


def _measure(prediction: Prediction, present: np.ndarray, split: Split) -> dict[str, Any]:
    true = split.test_ranks
    confusion = confusion_matrix(
        true, present[prediction.ranks], np.ones(len(true)), split.n_levels
    )
    found = {name: FROM_CONFUSION[name](confusion) for name in PAPER_MEASURES}
    if prediction.proba is not None:
        proba = np.zeros((len(true), split.n_levels))
        proba[:, present] = prediction.proba
        found["rps"] = row_rps(true, proba).mean()
        found["mae_of_median"] = np.abs(decide(proba, "median") - true).mean()
    measures = {name: float(value) if np.isfinite(value) else None for name, value in found.items()}
    return measures | {"confusion": confusion.astype(int).tolist()}


def _describe(error: Exception, candidate: Candidate) -> str:
    where = ", ".join(f"{name}={value:g}" for name, value in candidate.items())
    return f"{type(error).__name__}{f' at {where}' if where else ''}: {error}"
