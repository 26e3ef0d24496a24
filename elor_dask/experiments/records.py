"""The folder of an experiment. A cell is one unit of its work, which is stored when it finishes.

RUN/
    experiment.json   the kind of experiment, its settings, and the tables and plots made of it
    cells/KEY.json    one finished cell: which it is, and what it measured
"""

import json
import pickle
import pickletools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

import pandas as pd

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.execution.progress import Listener
from elor_dask.store.locks import locked
from elor_dask.store.moving import write_file
from elor_dask.store.reading import Location, absolute, list_files, locate, reaching

FORMAT_VERSION = 1
_HEADER = "experiment.json"
_CELL = re.compile(r"[0-9a-f]{32}\.json")
_UNFINISHED_CELL = re.compile(_CELL.pattern + r"\.[0-9a-f]{32}\.partial")
_IGNORED = re.compile(
    r"experiment\.(elor-lock|json\.\w+\.partial)|\.DS_Store|Thumbs\.db|desktop\.ini"
)

Record = dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    url: str
    kind: str
    settings: Record
    check_lock: Callable[[], None] | None = field(default=None, compare=False)  # while writing

    def has(self, cell: Mapping[str, Any]) -> bool:
        """Whether the cell is stored and whole."""
        return self._read(_name(cell)) is not None

    def put(self, cell: Mapping[str, Any], result: Mapping[str, Any]) -> None:
        self._write(f"cells/{_name(cell)}", _to_json({"cell": cell, "result": result}))

    def cells(self) -> list[tuple[Record, Record]]:
        """Each finished cell, with its result. Damaged ones are left out, with a warning."""
        found = {name: self._read(name) for name in self._cell_files(_CELL)}
        if damaged := [name for name, item in found.items() if item is None]:
            warn(
                f"Left out what is damaged in {self.url}/cells: {listing(damaged, 3)}. "
                "To make it again, run the experiment with --resume."
            )
        return [item for item in found.values() if item is not None]

    def write(self, name: str, content: bytes) -> None:
        """Save a table or a plot beside the cells. It is listed, so that --overwrite removes it."""
        header = _read_header(self.url)
        if name not in (outputs := header.get("outputs", [])):
            self._write_header(header | {"outputs": sorted([*outputs, name])})
        self._write(name, content)

    def _cell_files(self, pattern: re.Pattern[str]) -> list[str]:
        return sorted(filter(pattern.fullmatch, list_files(f"{self.url}/cells")))

    def _read(self, name: str) -> tuple[Record, Record] | None:
        fs, inner = locate(f"{self.url}/cells/{name}")
        with reaching(self.url), suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            item = _from_json(fs.cat_file(inner))
            if _name(item["cell"]) == name and isinstance(item["result"], dict):
                return item["cell"], item["result"]
        return None

    def _write(self, name: str, content: bytes) -> None:
        with reaching(self.url):
            if self.check_lock:
                self.check_lock()
            write_file(f"{self.url}/{name}", content)

    def _write_header(self, header: Record) -> None:
        self._write(_HEADER, _to_json(header, indent=1))

    def _remove(self, names: list[str]) -> None:
        """A failure is raised, because old cells that stayed would be taken for new ones."""
        fs, inner = locate(self.url)
        for name in names:
            with reaching(self.url), suppress(FileNotFoundError):
                fs.rm_file(f"{inner}/{name}")

    def _remove_results(self) -> None:
        """Remove only what a run wrote. The header stays, in case this is interrupted."""
        outputs = set(_read_header(self.url).get("outputs", [])) & list_files(self.url).keys()
        self._remove([*outputs, *(f"cells/{name}" for name in self._cell_files(_CELL))])


def _to_json(value: Any, indent: int | None = None) -> bytes:
    """Write strict JSON, in which numbers that are not finite are text, as they are in zarr."""
    loose = json.dumps(value, default=lambda array: array.tolist())
    return f"{json.dumps(json.loads(loose, parse_constant=str), indent=indent)}\n".encode()


def _from_json(content: bytes) -> Any:
    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restore(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restore(item) for item in value]
        return float(value) if value in ("NaN", "Infinity", "-Infinity") else value

    return restore(json.loads(content))


def _name(cell: Mapping[str, Any]) -> str:
    """The cell's file name. A resumed run finds its cells by it, so it must never change."""
    text = json.dumps(_from_json(_to_json(cell)), sort_keys=True)
    return f"{sha256(pickletools.optimize(pickle.dumps(text, 5))).hexdigest()[:32]}.json"


def _read_header(path: Location) -> Record:
    fs, inner = locate(f"{absolute(path)}/{_HEADER}")
    with reaching(path):
        if not fs.isfile(inner):
            raise ElorError(f"{path} is not the folder of an experiment. Check the path.")
        content = fs.cat_file(inner)
    with suppress(json.JSONDecodeError, UnicodeError):
        match header := _from_json(content):
            case {"format_version": int(version)} if version > FORMAT_VERSION:
                raise ElorError(
                    f"{path} has format version {version}, written by elor-dask "
                    f"{header.get('written_by')}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade elor-dask."
                )
            case {"format_version": int(), "kind": str(), "settings": dict()}:
                if isinstance(header.get("outputs", []), list):
                    return header
    raise ElorError(
        f"{path}/{_HEADER} is damaged, or elor did not write it. Restore it, or choose "
        "another path."
    )


def open_run(path: Location) -> RunFolder:
    header = _read_header(path)
    return RunFolder(absolute(path), header["kind"], header["settings"])


def load_experiment(path: Location) -> pd.DataFrame:
    """One row for each finished cell of a run of `elor experiment`, which may still be going.

    The columns say which cell it is, and then what it measured; nested names are joined by dots.
    `attrs` has the run's `kind` and `settings`.
    """
    folder = open_run(path)
    found = folder.cells()
    cells, results = (pd.json_normalize([pair[side] for pair in found]) for side in (0, 1))
    table = cells.merge(results, left_index=True, right_index=True, suffixes=("", "_result"))
    # Files come in the order of their digests. Lists, and text among numbers, cannot be sorted.
    keys = [name for name in cells if "mixed" not in pd.api.types.infer_dtype(cells[name])]
    table = table.sort_values(keys, ignore_index=True)
    table.attrs = {"kind": folder.kind, "settings": folder.settings}
    return table


def earlier_run(path: Location, kind: str, *, resume: bool, overwrite: bool) -> RunFolder | None:
    """Return the run at `path`, if any. Refuse a path that may not be resumed or replaced."""
    fs, inner = locate(absolute(path))
    with reaching(path):
        entries = fs.ls(inner, detail=False) if fs.exists(inner) else []
        is_file = fs.isfile(inner)
    names = {entry.rstrip("/").rpartition("/")[2] for entry in entries}
    if not is_file and all(map(_IGNORED.fullmatch, names)):
        return None
    if is_file or _HEADER not in names:
        raise ElorError(
            f"{path} exists and is not the folder of an experiment, so it is never written to. "
            "Choose another path."
        )
    earlier = open_run(path)
    if earlier.kind != kind:
        raise ElorError(
            f"{path} holds a {earlier.kind} experiment, and is not replaced with a {kind} one. "
            "Choose another path."
        )
    if not (resume or overwrite) and earlier._cell_files(_CELL):
        raise ElorError(
            f"{path} already holds a run. Continue it with --resume, replace it with --overwrite, "
            "or choose another path."
        )
    return earlier


def run_to_resume(
    path: Location, kind: str, settings: Mapping[str, Any], *, resume: bool, overwrite: bool
) -> RunFolder | None:
    """Return the run that `started` would continue, or raise its error. Nothing is written."""
    earlier = earlier_run(path, kind, resume=resume, overwrite=overwrite)
    if earlier is None or not resume:
        return None
    then, now = (json.loads(_to_json(each)) for each in (earlier.settings, settings))
    changes = [
        f"{name} (was {json.dumps(then.get(name))}, is {json.dumps(now.get(name))})"
        for name in then | now
        if then.get(name) != now.get(name)
    ]
    if changes and not overwrite and earlier._cell_files(_CELL):
        raise ElorError(
            f"Cannot resume {path}, because this has changed: {'; '.join(changes)}. Put that back, "
            "choose another path, or start afresh with --overwrite."
        )
    return None if changes else earlier


@contextmanager
def started(
    path: Location,
    kind: str,
    settings: Mapping[str, Any],
    *,
    resume: bool,
    overwrite: bool,
    listener: Listener | None = None,
) -> Iterator[RunFolder]:
    """Begin or resume a run. `settings` holds whatever affects the results of all its cells."""
    run = RunFolder(absolute(path), kind, dict(settings))
    earlier_run(path, kind, resume=resume, overwrite=overwrite)  # before a lock is put there
    with locked(f"{run.url}/experiment", str(path), listener or Listener()) as check_lock:
        run = replace(run, check_lock=check_lock)
        if not run_to_resume(path, kind, settings, resume=resume, overwrite=overwrite):
            if earlier_run(path, kind, resume=resume, overwrite=overwrite):
                run._remove_results()
            mark = {"kind": kind, "format_version": FORMAT_VERSION, "written_by": __version__}
            run._write_header(mark | {"settings": run.settings})
        run._remove([f"cells/{name}" for name in run._cell_files(_UNFINISHED_CELL)])
        try:
            yield run
        except BaseException as error:
            with suppress(Exception):  # the folder may be what failed
                if count := len(run._cell_files(_CELL)):
                    error.add_note(
                        f"{path} keeps its finished cells ({count:,}). To continue, run the same "
                        "command with --resume."
                    )
            raise
