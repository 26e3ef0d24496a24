"""Failures of the surroundings, as against failures of the input."""

import errno

from elor_dask.core.errors import ElorError


class Fault(ElorError):
    """A disk, a worker or a connection failed. The same job can succeed once that is mended."""


class Stalled(Fault):
    """The scheduler or all of the workers are frozen or gone."""


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_bad_input(error: BaseException) -> bool:
    """Whether the same job would fail again, so that there is no point in resuming it."""
    return (
        isinstance(error, ElorError)
        and not isinstance(error, Fault)
        and not isinstance(error.__cause__, OSError)
    )
