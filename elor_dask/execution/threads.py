"""Keep BLAS from competing with Dask for the cores."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Products on cache-sized pieces gain nothing from more, and blocks run in parallel."""
    return _controller().limit(limits=1, user_api="blas")
