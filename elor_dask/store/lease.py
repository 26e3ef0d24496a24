"""One run at a time for each output, on any file system, even after a run was killed.

A lease is a small file, made exclusively, that names its holder and is renewed every few seconds.
A holder on this machine is looked up among its processes. One elsewhere counts as dead when the
file stops changing, which needs no agreement between clocks.
"""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import psutil

from elor_dask.core.errors import ElorError
from elor_dask.execution.faults import Fault
from elor_dask.execution.progress import Listener
from elor_dask.store.reading import is_local, locate

RENEW_SECONDS = 3.0
LAPSE_SECONDS = 20.0

# A process can outlive its run, as a notebook does, so its own leases are known by their ids.
_in_use: "WeakValueDictionary[str, Lease]" = WeakValueDictionary()


class Lease:
    def __init__(self, target: str, title: str, listener: Listener) -> None:
        self._listener = listener
        self._fs, self._file = locate(f"{target}.elor-lock")
        self._local, self._title = is_local(target), title
        self._holder = {"id": uuid4().hex, **_this_process()}
        _in_use[self._holder["id"]] = self

    def take(self) -> None:
        while not self._is_mine():
            self._clear_if_lapsed()
            try:
                self._create()
            except FileExistsError:
                continue
            except OSError:
                if self._look() is None:  # else it exists, which s3fs reports as "invalid"
                    raise

    def confirm(self) -> None:
        if not self._is_mine():
            raise Fault(
                f"Another run has taken over {self._title}, since this one stood still for too "
                "long. Let that one finish, or choose another path."
            )

    def renew_until(self, released: Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(Exception):  # a passing failure is tried again; `confirm` has the say
                if not self._is_mine():
                    return
                if self._local:
                    os.utime(self._file)  # works on a full disk too
                else:
                    self._fs.pipe_file(self._file, self._content())

    def release(self) -> None:
        _in_use.pop(self._holder["id"], None)
        with suppress(Exception):  # it then lapses
            if self._is_mine():
                self._fs.rm_file(self._file)

    def _content(self) -> bytes:
        return json.dumps(self._holder | {"renewed": time.time()}).encode()

    def _create(self) -> None:
        if not self._local:
            self._fs.pipe_file(self._file, self._content(), mode="create")
            return
        with open(self._file, "xb", buffering=0) as file:
            try:
                file.write(self._content())
            except BaseException:
                os.remove(self._file)
                raise

    def _look(self) -> tuple[dict[str, Any], float | None] | None:
        """The holder, empty if it is not known, and the time of a local file's last renewal."""
        try:
            content = self._fs.cat_file(self._file)
            renewed = os.path.getmtime(self._file) if self._local else None
        except FileNotFoundError:
            return None
        try:
            return json.loads(content), renewed
        except ValueError:
            return {}, renewed

    def _is_mine(self) -> bool:
        seen = self._look()
        return seen is not None and seen[0].get("id") == self._holder["id"]

    def _clear_if_lapsed(self) -> None:
        if (seen := self._look()) is None:
            return
        holder = seen[0]
        here = holder.get("machine") == self._holder["machine"]
        if _is_alive(holder) if here else self._is_renewed(seen):
            raise ElorError(
                f"Another run is writing {self._title} (process {holder.get('pid', 'unknown')} on "
                f"{holder.get('host', 'some host')}). Wait for it, stop it, or choose another path."
            )
        if self._look() == seen:
            with suppress(FileNotFoundError):
                self._fs.rm_file(self._file)

    def _is_renewed(self, seen: Any) -> bool:
        self._listener.noted(
            f"Waiting up to {LAPSE_SECONDS:g} s to see whether another run still writes "
            f"{self._title}."
        )
        deadline = time.monotonic() + LAPSE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.2)
            if (now := self._look()) != seen:
                return now is not None
        return False


def _this_process() -> dict[str, Any]:
    host = machine = socket.gethostname()
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        # Containers may share a host name, and not their process numbers.
        machine = f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return {"host": host, "machine": machine, "pid": os.getpid(), "born": _birth(psutil.Process())}


def _birth(process: psutil.Process) -> float:
    """Tells a process from a later one that was given its number."""
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def _is_alive(holder: dict[str, Any]) -> bool:
    if holder["pid"] == os.getpid():
        return holder["id"] in _in_use
    try:
        process = psutil.Process(holder["pid"])
        same = abs(_birth(process) - holder["born"]) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def kept(lease: Lease) -> Iterator[None]:
    """Renew a lease that has been taken, and release it at the end."""
    released = Event()
    renewer = Thread(target=lease.renew_until, args=[released], name="elor-lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join(LAPSE_SECONDS)
        lease.release()
