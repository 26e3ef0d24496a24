"""Failures of the surroundings, as against failures of the input."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def remote_failures(place: object) -> Iterator[None]:
    """Explain a failure to talk to a remote file system, each of which has errors of its own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ElorError | MemoryError) or is_out_of_space(error):
            raise
        fault = Fault(without_password(f"Cannot reach {place}: {_cause_and_cure(error)}"))
        try:
            raise fault from OSError(type(error).__name__).with_traceback(error.__traceback__)
        finally:
            fault.__context__ = None  # aiohttp's errors cannot be pickled, and so leave a worker


@contextmanager
def unless_absent() -> Iterator[None]:
    """Pass over a file that is not there, but not over a web server's failure to say so."""
    try:
        yield
    except FileNotFoundError as error:
        if _status(_unmasked(error)) not in (404, 410):
            raise


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/@]*:[^/@]*@", "", text)


def _unmasked(error: BaseException) -> BaseException:
    """When it is asked about a file on the web, fsspec reports any failure as "not found"."""
    is_mask = isinstance(error, FileNotFoundError) and str(error).startswith(("http:", "https:"))
    return error.__cause__ if is_mask and error.__cause__ else error


def _status(error: BaseException) -> int | None:
    """The HTTP status that an error has, or stands for."""
    usual: dict[type, int] = {FileNotFoundError: 404, PermissionError: 403}
    return getattr(error, "status", usual.get(type(error)))


def _cause_and_cure(error: BaseException) -> str:
    status = _status(error := _unmasked(error))
    cause = str(error).rstrip(".") or type(error).__name__
    if hasattr(error, "status"):
        cause = f"the server answered {status} {getattr(error, 'message', '')}".rstrip(". ")
    elif status == 404:
        cause = f"not found ({cause})"
    if status in (401, 403):
        return f"{cause}. Check the credentials, and that they give access to it."
    if status in (404, 410):
        return f"{cause}. Check the address or the bucket, and that nothing was removed from it."
    if status and (status >= 500 or status in (408, 429)):
        return f"{cause}. That may pass, so try again later."
    return (
        f"{cause}. Check the address, the bucket, the credentials and the network, and try again."
    )
