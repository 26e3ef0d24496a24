"""Row kernels compiled by numba, for large data. Each has a NumPy twin, against which it is tested.

Loading them takes a process half a second, and compiling them several seconds, once on a machine.
So these modules are imported only where `worth_compiling` says so.
"""

_LEAST_WORK = 10**8  # cells; NumPy fits this many in a few seconds
_CELLS_OF_A_ROW = 50  # what a row costs beside its cells
WIDEST_TILE = 256  # columns; beyond, a tile leaves the cache, and BLAS is quicker


def worth_compiling(n_rows: int, n_features: int) -> bool:
    """It rests on the shape of the whole data alone, so that rounding never depends on timing."""
    return n_rows * (n_features + _CELLS_OF_A_ROW) >= _LEAST_WORK
