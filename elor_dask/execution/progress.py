"""Reports of work in progress, for whoever listens. By default nobody does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Listener:
    """Hears of each stage of a job and of each of its tasks that ends."""

    def started(self, stage: str, n_tasks: int) -> None: ...

    def advanced(self) -> None: ...

    def finished(self) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def current_listener() -> Listener | None:
    return _listener.get()


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
