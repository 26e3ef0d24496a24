"""When the compiled code is used."""

from elor_dask.execution.cluster import active_client, workers_of
from elor_dask.execution.on_demand import setting

COMPILE_SETTING = "elor.compile-from"  # in Dask's configuration; tests make it 0
_LEAST_WORK = 10**8  # cells; NumPy fits this many in a few seconds
_CELLS_OF_A_ROW = 50  # what a row costs beside its cells
_SMALLEST_WORKER = 750_000_000  # bytes; the compiler takes a share that is never given back


def worth_compiling(n_rows: int, n_features: int) -> bool:
    """Whether data of this shape repay loading it, and every worker has room for it.

    It never rests on what is loaded already, or the same fit could round differently next time.
    """
    work = n_rows * (n_features + _CELLS_OF_A_ROW)  # NaN if the rows are unknown
    if not work >= setting(COMPILE_SETTING, _LEAST_WORK):
        return False
    workers = workers_of(client).values() if (client := active_client()) else ()
    return not any(0 < (facts["memory_limit"] or 0) < _SMALLEST_WORKER for facts in workers)
