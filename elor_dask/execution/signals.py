"""Let one process, at a safe moment, answer a request to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

_ECHO_SECONDS = 2.0


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is how SLURM and Kubernetes ask a job to stop."""


@contextmanager
def _handled(number: signal.Signals, handler: Callable[..., Any]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def terminated_like_ctrl_c() -> Iterator[None]:
    last = -_ECHO_SECONDS

    def stop(*_: Any) -> None:
        # A script passes on the SIGTERM that its whole group got, and that echo must not cut
        # short the clearing up.
        nonlocal last
        if time.monotonic() - last >= _ECHO_SECONDS:
            last = time.monotonic()
            raise Terminated

    with _handled(signal.SIGTERM, stop):
        yield


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends.

    A terminal sends Ctrl-C to every process of a job. Those started here, or later by threads
    started here, never receive it, and are left for this process to close in good order.
    """
    held: list[int] = []
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.enter_context(_handled(number, lambda received, _: held.append(received)))
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # starting it later would lift the mask
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield
    if held:
        signal.raise_signal(held[0])
