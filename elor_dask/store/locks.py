"""One run at a time for each output, even after a run was killed.

A lock is a small file that names its holder, who renews it every second. A lock that stops changing
has lapsed, which needs no agreement between clocks. On a file system, filelock keeps the file, and
takes it over at once from a dead process of this machine. It cannot lock on an object store.
"""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from types import SimpleNamespace
from uuid import uuid4

from filelock import SoftFileLease, Timeout

from elor_dask.core.errors import ElorError
from elor_dask.execution.faults import Fault
from elor_dask.execution.progress import Listener
from elor_dask.store.reading import is_local, locate, reaching

RENEW_SECONDS = 1.0
LAPSE_SECONDS = 20.0


@contextmanager
def locked(path: str, title: str, listener: Listener) -> Iterator[Callable[[], None]]:
    """Hold `path`'s lock, and yield a function that raises if another run has taken it over."""
    url = f"{path}.elor-lock"
    lock = (
        SoftFileLease(url, lease_duration=LAPSE_SECONDS, heartbeat_interval=RENEW_SECONDS)
        if is_local(url)
        else _ObjectLock(url)
    )
    with reaching(title):
        _acquire(lock, url, title, listener)
    token = lock.token

    def check_held() -> None:
        if getattr(lock.owner, "token", None) != token:
            raise Fault(
                f"Another run has taken over {title}, since this one stood still for too long. "
                "Let that one finish, or choose another path."
            )

    try:
        yield check_held
    finally:
        with suppress(Exception):  # the lock then lapses
            lock.release()


def _acquire(lock: "SoftFileLease | _ObjectLock", url: str, title: str, listener: Listener) -> None:
    first_seen, deadline = None, time.monotonic() + LAPSE_SECONDS
    while True:
        with suppress(Timeout):
            lock.acquire(timeout=0)
            return
        fs, inner = locate(url)
        with suppress(FileNotFoundError):  # it has just been released
            version = fs.ukey(inner)
            if first_seen is None:
                first_seen = version
                listener.noted(f"Waiting up to {LAPSE_SECONDS:g} s for the lock {url} to lapse.")
            elif version != first_seen:
                raise ElorError(
                    f"Another run is writing {title}{_holder(lock)}. Wait for it, stop it, or "
                    "choose another path."
                )
            elif time.monotonic() > deadline:
                fs.rm_file(inner)
        time.sleep(0.2)


def _holder(lock: "SoftFileLease | _ObjectLock") -> str:
    """filelock puts a container's process namespace after its host name and a question mark."""
    owner = lock.owner
    return f" (process {owner.pid} on {owner.hostname.partition('?')[0]})" if owner else ""


class _ObjectLock:
    """The part of `SoftFileLease` that is used above, by an object store's conditional write."""

    def __init__(self, url: str) -> None:
        self._fs, self._file = locate(url)
        self.token, self._released = uuid4().hex, Event()
        self._renewer = Thread(target=self._renew, daemon=True)

    @property
    def owner(self) -> SimpleNamespace | None:
        with suppress(FileNotFoundError, ValueError, KeyError):
            found = json.loads(self._fs.cat_file(self._file))
            return SimpleNamespace(token=found["id"], pid=found["pid"], hostname=found["host"])
        return None

    def acquire(self, timeout: float) -> None:
        try:
            self._write("create")
        except OSError as error:  # s3fs may report an object that exists as "invalid"
            if isinstance(error, FileExistsError) or self._fs.isfile(self._file):
                raise Timeout(self._file) from error
            raise
        self._renewer.start()

    def release(self) -> None:
        self._released.set()
        self._renewer.join(LAPSE_SECONDS)
        if self._is_held():
            self._fs.rm_file(self._file)

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # a passing failure is tried again
                if self._is_held():
                    self._write("overwrite")

    def _is_held(self) -> bool:
        return getattr(self.owner, "token", None) == self.token

    def _write(self, mode: str) -> None:
        holder = {"id": self.token, "pid": os.getpid(), "host": socket.gethostname()}
        content = json.dumps(holder | {"renewed": time.time()}).encode()
        self._fs.pipe_file(self._file, content, mode=mode)
