"""Whether a sparse X is fitted as it is, or is made dense a block at a time."""

from typing import Any

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.sparse_rows import is_sparse
from elor_dask.execution.blocks import has_sparse_blocks
from elor_dask.execution.cluster import memory_per_task
from elor_dask.execution.sources import chunk_fits, with_known_length
from elor_dask.fitting.width import square_bytes
from elor_dask.model.settings import Settings

_NARROW = 400  # columns; so few get the dense model, with its standard errors
_WIDEST_MADE_DENSE, _WIDEST = 2000, 5_000_000


def stays_sparse(X: Any, settings: Settings, streaming: bool) -> bool:
    """Refuses a model that needs dense rows, if X is too wide for that."""
    lazy, width = has_sparse_blocks(X), X.shape[1]
    if not (lazy or is_sparse(X)) or not width > _NARROW:
        return False
    can_be_dense = chunk_fits(with_known_length(X)) if lazy else width <= _WIDEST_MADE_DENSE
    if (request := _needing_dense_rows(settings, streaming)) is None:
        if width > _WIDEST:
            raise ElorError(
                f"X has {width:,} columns, and the limit for a sparse matrix is {_WIDEST:,}. Hash "
                "to fewer, as with n_features=2**22, or drop the columns that no row has."
            )
        # Release 0.2.0 made every Dask array dense, and its programs must keep their results.
        if lazy and can_be_dense and width <= _WIDEST_MADE_DENSE:
            return False
        if lazy and can_be_dense and square_bytes(2, width) <= memory_per_task():
            warn(
                f"X has over {_WIDEST_MADE_DENSE:,} sparse columns, so it gets a ridge and no "
                "standard errors. For the dense model, which release 0.2.0 fitted, state cov_type."
            )
        return True
    if can_be_dense:
        return False
    limit = "its chunks do not fit in a worker" if lazy else f"the limit is {_WIDEST_MADE_DENSE:,}"
    raise ElorError(
        f"{request} needs dense rows, but X is sparse with {width:,} columns, and {limit}. Fit "
        "OrdinalLogistic() or ELOR() without it, or narrow X first, as with TruncatedSVD."
    )


def _needing_dense_rows(settings: Settings, streaming: bool) -> str | None:
    bases = {"svm": "OrdinalSVM", "discriminant": "OrdinalDiscriminant"}
    requests = {
        bases.get(settings.base, "Another library's classifier"): settings.base != "logistic",
        "partial_fit": streaming,
        "C=inf": float("inf") == settings.C,  # separation shows only in a square matrix
        "A formula": settings.formula is not None,
        f"kernel={settings.kernel!r}": settings.kernel != "linear",
        f"solver={settings.solver!r}": settings.solver != "newton",
        f"cov_type={settings.cov_type!r}": settings.cov_type not in ("auto", None),
    }
    return next((request for request, is_made in requests.items() if is_made), None)
