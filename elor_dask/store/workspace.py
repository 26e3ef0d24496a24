"""The folder in which one run prepares an output, and what becomes of it when the run stops.

OUT.partial-1a2b3c4d/
    run.json    the run's fingerprint, if it can be resumed
    store/      the draft
    replaced/   the earlier output, while the draft takes its place
    stages/     a fit's journal
    data/       a fit's table, ingested
    kept/       the columns that a prediction copies from its table
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.faults import Fault, is_bad_input, is_out_of_space
from elor_dask.execution.progress import Listener
from elor_dask.store.locks import locked
from elor_dask.store.moving import ARRIVING, UNFINISHED, WHOLE, remove, transfer, write_file
from elor_dask.store.reading import (
    Location,
    absolute,
    header_of,
    is_local,
    list_files,
    locate,
    open_group,
    reaching,
)

RUN_FILE = "run.json"
# Earlier releases saved their stages as .npz or .gz, and those must not be taken for litter.
_FINISHED_WORK = re.compile(
    r"stages/.*\.(stage|gz|npz)|data/zarr\.json|store/proba/c/\d+/0"
    r"|store/(.*/)?rows-[^/]*\.parquet"
)

Fingerprint = dict[str, str]  # a hash of each thing that a result depends on, by its name


@dataclass(frozen=True)
class Workspace:
    title: str  # the output, as the user named it
    target: str
    folder: str
    check_lock: Callable[[], None]  # raises if another run has taken over the output
    resumed: bool = False

    @property
    def draft(self) -> str:
        return f"{self.folder}/store"

    def swap(self) -> None:
        """Put the draft in the target's place, or else leave the target as it was."""
        aside = f"{self.folder}/replaced"
        remove(aside)
        try:
            with reaching(self.title):
                if not _is_vacant(self.target):
                    transfer(self.target, aside, self.check_lock)
                transfer(self.draft, self.target, self.check_lock)
        except BaseException:
            with suppress(Exception):  # the next run tries again
                _restore(self.folder, self.target, self.check_lock)
            raise


def _is_vacant(target: str) -> bool:
    """Whether there is nothing there, or only a copy that is not yet whole."""
    fs, inner = locate(target)
    if not fs.exists(inner):
        return True
    if is_local(target):
        return False
    if fs.exists(f"{inner}/zarr.json"):
        return ARRIVING in (header_of(open_group(target)) or {})
    return fs.exists(f"{inner}/{UNFINISHED}") or not fs.exists(f"{inner}/{WHOLE}")


def _holds_the_only_copy(folder: str, target: str) -> bool:
    return not _is_vacant(f"{folder}/replaced") and _is_vacant(target)


def _restore(folder: str, target: str, check_lock: Callable[[], None]) -> None:
    """Bring back an output that was moved aside, if nothing whole has taken its place."""
    if _holds_the_only_copy(folder, target):
        transfer(f"{folder}/replaced", target, check_lock)


@contextmanager
def workspace(
    path: Location, listener: Listener, fingerprint: Fingerprint | None = None, resume: bool = False
) -> Iterator[Workspace]:
    """Hold the output's lock and yield a folder beside it, which is removed in the end.

    With a `fingerprint`, work that a fault cuts short is kept, and `resume` continues it.
    """
    title, target = str(path), absolute(path)
    if "/" not in locate(target)[1]:
        raise ElorError(f"{title} is a whole bucket. Name a path in it, such as {target}/out.zarr.")
    with _space_explained(title), ExitStack() as stack:
        try:
            check_lock = stack.enter_context(locked(target, title, listener))
        except OSError as error:
            reason = error.strerror or error
            raise ElorError(f"Cannot write to {title}: {reason}. Choose another place.") from error
        checkpoints = _tidy(target, check_lock)
        folder = _choose(checkpoints, fingerprint, title) if resume and fingerprint else None
        if folder:
            listener.noted(f"Resuming from {folder}.")
        elif resume:
            listener.noted(f"{title} has no checkpoint, so this run starts afresh.")
        elif checkpoints:
            warn(
                f"A run that was writing {title} left a checkpoint, which --resume would "
                "continue. This run starts afresh, and removes it when it has finished."
            )
        new = f"{target}.partial-{uuid4().hex[:8]}"
        work = Workspace(title, target, folder or new, check_lock, resumed=bool(folder))
        try:
            with reaching(title):
                write_file(f"{work.folder}/{RUN_FILE}", json.dumps(fingerprint).encode())
            yield work
        except BaseException as error:
            _after_failure(work, fingerprint is not None, error)
            raise
        for finished in {work.folder, *checkpoints}:
            discard(finished)


@contextmanager
def _space_explained(title: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ElorError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not (isinstance(cause, OSError) and is_out_of_space(cause)):
            raise
        fault = Fault(
            f"There is no space left to write {title} ({cause.strerror}). What was at that path "
            "is unchanged. Free some space, or choose another place."
        )
        for note in getattr(error, "__notes__", ()):
            fault.add_note(note)
        raise fault from error


def _tidy(target: str, check_lock: Callable[[], None]) -> dict[str, Fingerprint]:
    """Clear up after runs that were killed, and return the checkpoints among what they left."""
    fs, inner = locate(target)
    ours = re.compile(re.escape(inner) + r"(\.partial-[0-9a-f]{8})/?")
    with reaching(target):
        found = [ours.fullmatch(name) for name in fs.ls(fs._parent(inner), detail=False)]
    checkpoints = {}
    for folder in sorted(target + match[1] for match in found if match):
        if fs.isfile(locate(folder)[1]):
            remove(folder)  # the draft of a table
            continue
        try:
            fingerprint = json.loads(fs.cat_file(f"{locate(folder)[1]}/{RUN_FILE}"))
        except (OSError, ValueError):
            continue  # nothing shows that it is ours
        _restore(folder, target, check_lock)
        if fingerprint and _progress(folder):
            checkpoints[folder] = fingerprint
        else:
            discard(folder)
    return checkpoints


def _progress(folder: str) -> int:
    """How many finished stages, chunks and ingested tables the folder holds."""
    return sum(bool(_FINISHED_WORK.fullmatch(name)) for name in list_files(folder))


def _choose(
    checkpoints: dict[str, Fingerprint], fingerprint: Fingerprint, title: str
) -> str | None:
    """The checkpoint of this very run that got furthest."""
    if not checkpoints:
        return None
    changes = {folder: changed(earlier, fingerprint) for folder, earlier in checkpoints.items()}
    folder = min(checkpoints, key=lambda folder: (len(changes[folder]), -_progress(folder)))
    if changes[folder]:
        raise ElorError(
            f"Cannot resume {title}, because this has changed since its checkpoint: "
            f"{', '.join(changes[folder])}. Put that back, or start afresh without --resume."
        )
    return folder


def changed(earlier: Fingerprint, now: Fingerprint) -> list[str]:
    return [name for name in earlier | now if earlier.get(name) != now.get(name)]


def _after_failure(work: Workspace, resumable: bool, error: BaseException) -> None:
    with suppress(Exception):  # the store may be what failed; then all of it stays
        if _holds_the_only_copy(work.folder, work.target):
            error.add_note(f"The earlier {work.title} is now at {work.folder}/replaced.")
        elif resumable and (work.resumed or not is_bad_input(error)) and _progress(work.folder):
            error.add_note(
                f"The work so far is kept in {work.folder}. To continue, run the same command "
                "with --resume (resume=True in Python)."
            )
        else:
            discard(work.folder)


def discard(folder: str) -> None:
    """Remove run.json last, so that a folder which is half removed is still known to be ours."""
    with suppress(Exception):
        for name in {name.partition("/")[0] for name in list_files(folder)} - {RUN_FILE}:
            remove(f"{folder}/{name}")
    remove(folder)
