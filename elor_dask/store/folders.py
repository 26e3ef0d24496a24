"""A folder of Parquet files of predictions: what marks it as ours, and as whole.

OUT/
    region=North/rows-000000-262143-elor-1a2b3c4d.parquet    the input's rows, and the run
    _SUCCESS                                                 empty, and written last

Our header is in each file's footer, since Polars refuses a folder with any other file that has
content. For the same reason, one such file keeps every reader out of a folder that is not whole.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from elor_dask.core.errors import ElorError, listing
from elor_dask.execution.faults import Fault
from elor_dask.store.moving import UNFINISHED, WHOLE, mark_whole, remove, write_file
from elor_dask.store.reading import Location, absolute, list_files, locate, reaching
from elor_dask.store.schema import ATTRIBUTE
from elor_dask.store.workspace import Fingerprint
from elor_dask.store.writing import DESKTOP_LITTER, already_exists, entries_at

_FILE = re.compile(r"(?:[^/=]+=[^/]+/)*rows-(\d+)-(\d+)-elor-([0-9a-f]{8})\.parquet")


def file_name(rows: range, n_rows: int, run: Fingerprint) -> str:
    """The same for each try of a task, and padded so that any reader sorts them in order."""
    token = sha256(json.dumps(run, sort_keys=True).encode()).hexdigest()[:8]
    width = len(str(n_rows))
    return f"rows-{rows[0]:0{width}}-{rows[-1]:0{width}}-elor-{token}.parquet"


def files_by_rows(folder: str) -> dict[range, list[str]]:
    """The files for each stretch of the input's rows, which has one in each of its partitions."""
    found: dict[range, list[str]] = {}
    for match in filter(None, map(_FILE.fullmatch, sorted(list_files(folder)))):
        found.setdefault(range(int(match[1]), int(match[2]) + 1), []).append(match[0])
    return found


def parquet_writer(sink: Any, schema: pa.Schema, unique: Collection[str] = ()) -> pq.ParquetWriter:
    """To try a dictionary for floats, or for `unique` columns, would take most of the time."""
    repeating = [f.name for f in schema if not (pa.types.is_floating(f.type) or f.name in unique)]
    return pq.ParquetWriter(sink, schema, use_dictionary=repeating, write_page_checksum=True)


def write_part(url: str, table: pa.Table, unique: Collection[str], header: dict[str, Any]) -> None:
    sink = pa.BufferOutputStream()
    with parquet_writer(sink, table.schema, unique) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({ATTRIBUTE: json.dumps(header)})
    with reaching(url):
        write_file(url, sink.getvalue().to_pybytes())


def read_part_header(url: str, verify: bool = False) -> dict[str, Any] | None:
    """None if the file is damaged. To `verify` it is to check all its pages' checksums."""
    fs, inner = locate(url)
    with reaching(url):
        content = fs.cat_file(inner)
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        if verify:
            file.read(use_threads=False)
        return dict(json.loads((file.metadata.metadata or {})[ATTRIBUTE.encode()]))
    except (OSError, ValueError, KeyError, pa.ArrowException):
        return None


def is_whole(path: Location) -> bool:
    return (entries_at(path) or set()) & {WHOLE, UNFINISHED} == {WHOLE}


def check_folder(path: Location, overwrite: bool) -> None:
    """Refuse a path that holds anything but one run's files, which may be replaced."""
    if (entries := entries_at(path)) is None:
        return
    names = list_files(absolute(path)) if entries & {WHOLE, UNFINISHED} else {}
    runs = {name: match[3] for name in names if (match := _FILE.fullmatch(name))}
    if UNFINISHED not in entries and len(set(runs.values())) != 1:
        raise ElorError(
            f"{path} exists and is not a folder of Parquet files from one run of elor predict, so "
            "it is never replaced. Choose another path."
        )
    if UNFINISHED not in entries and not overwrite:
        raise already_exists(path)
    if others := _others(names, runs):
        raise ElorError(
            f"{path} also holds {listing(others)}, which replacing it would delete. "
            "Move that out, or choose another path."
        )


def _others(names: Iterable[str], ours: Mapping[str, str]) -> list[str]:
    others = set(names) - {WHOLE, UNFINISHED, *ours}
    return sorted(name for name in others if name.rpartition("/")[2] not in DESKTOP_LITTER)


def finish(folder: str, files: Collection[str]) -> None:
    """Leave only these files, and mark the folder as whole."""
    for name in list_files(folder).keys() - {UNFINISHED, *files}:
        remove(f"{folder}/{name}")  # left by a worker that was killed, or by an earlier try
    if odd := list_files(folder).keys() ^ {UNFINISHED, *files}:
        raise Fault(
            f"{folder} does not hold just the files that were written: see {listing(sorted(odd))}. "
            "Check that nothing else is changing it."
        )
    mark_whole(folder)
