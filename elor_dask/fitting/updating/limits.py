"""Which models cannot learn from more rows. `verb` is what the user asked for."""

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.design.priors import Priors
from elor_dask.execution.cluster import memory_per_task
from elor_dask.fitting.members import Newton
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.width import square_bytes, too_large
from elor_dask.model.model import Model
from elor_dask.model.past import PastRows
from elor_dask.model.settings import Settings


def refuse_kind(settings: Settings, verb: str) -> None:
    if settings.varying:
        raise settings.refusal(f"{verb}. Pass all the rows to fit, which takes any number")
    if settings.base == "external":
        raise ElorError(
            f"{verb} needs one of this package's base models. Pass all the data to fit, "
            "which streams it to a classifier that has partial_fit."
        )
    if settings.l1_ratio:
        raise ElorError(
            f"{verb} cannot fit a model with l1_ratio, since it takes all the rows to tell which "
            "coefficients are 0. Pass them to fit, which takes data of any length."
        )


def tokens_refusal(verb: str) -> ElorError:
    return ElorError(
        f"{verb} cannot take text() or tags(), whose tokens are learned from all the rows. "
        "Call fit, on a table file or a Dask frame if the rows are many."
    )


def check_optimum(model: Model, past: PastRows) -> None:
    """The curvature is along the solver's parameters, which must still give the coefficients."""
    if (loss := past.members) is None:
        return
    design, used = model.design, model.relabelling.used
    params = loss.center
    if design.smooths:
        params = Priors.of(design, loss.penalty, loss.fitted, used).to_columns(params)
    coef = params[:, : -used.shape[1]]
    coef = coef if past.basis is None else coef @ past.basis.T
    if np.abs(coef - model.trained.coef).max() > 1e-3 * np.abs(coef).max():
        raise ElorError(
            "The model's coefficients are not those at which its curvature was taken, as when a "
            "store has been edited. Use the original store, or fit the model again."
        )


def check_room(parts: Parts, width: int, n_levels: int, cov_type: str | None, verb: str) -> None:
    """A fit can do without square matrices, but they are how earlier rows are summed up."""
    relabelling = parts.relabelling(n_levels)
    n_matrices = Newton.n_matrices(parts.solver, relabelling.n_members, cov_type)
    if (needed := square_bytes(n_matrices, width + relabelling.width)) > memory_per_task():
        raise ElorError(
            f"For {verb}, {too_large(width, n_levels, needed)} Pass all the rows to fit, which "
            "needs far less, or give the workers more memory (--memory-limit)."
        )
