"""Finding table files, and opening them whatever their compression."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import filetype
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from elor_dask.core.errors import ElorError, listing
from elor_dask.execution.faults import unless_absent, without_password
from elor_dask.store.reading import absolute, as_path, is_local, is_web, locate, reaching

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv", ".txt", ".dat"], "text"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "spreadsheet"),
    **dict.fromkeys([".sav", ".zsav"], "sav"),
    **dict.fromkeys([".xpt", ".xport"], "xport"),
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
}
_FORMAT_MAGIC = {b"PAR1\x15": "parquet", b"$FL2": "sav", b"$FL3": "sav", b"<stata_dta>": "dta"}
# These formats keep a log of which files hold the current rows. The log's path gives each away.
_TABLE_FORMATS = {
    "_delta_log/*": "a Delta Lake",
    "metadata/snap-*.avro": "an Iceberg",
    "metadata/[v0-9]*.metadata.json": "an Iceberg",
    ".hoodie/*": "a Hudi",
    "manifest/manifest-list-*": "a Paimon",
    "_spark_metadata/*": "a Spark streaming",
}
_COMPRESSED = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".zip"}
_UNPACK: dict[str, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": partial(pa.CompressedInputStream, compression="zstd"),
    "lz4": partial(pa.CompressedInputStream, compression="lz4"),
    "zip": zipfile.ZipFile,
}
# Text may start with BZh too. In bzip2, a block size follows, and the mark of a block or the end.
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)


class EmptyFile(ElorError):
    """A file with not even a header, as Spark and Dask write for a partition without rows."""


@dataclass(frozen=True)
class TableFile:
    """A file to read. `identify` fills in its format, compression and size."""

    path: str  # absolute, since workers have their own working folders
    title: str
    partitions: tuple[tuple[str, str | None], ...] = ()  # from folders named like year=2024
    enclosing: tuple[tuple[str, str | None], ...] = ()  # the same, in the path as it was given
    format: str = "text"
    compression: str | None = None
    size: int = 0


def as_paths(files: Any) -> list[str]:
    several = isinstance(files, Sequence | Iterator) and not isinstance(files, str)
    return list(map(as_path, files if several else [files]))


def is_table(data: Paths) -> bool:
    """Whether `data` names table files, a pattern or a folder of them, as against a zarr store."""
    if len(paths := as_paths(data)) != 1:
        return True
    fs, inner = locate(paths[0])
    with reaching(paths[0]):
        if fs.isdir(inner):
            return not _is_zarr(fs, inner) and any(_is_table(fs, name) for name in fs.find(inner))
        return bool(fs.exists(inner)) or has_magic(inner) or _suffix(inner) in _FORMATS


def find_files(files: Paths) -> tuple[list[TableFile], list[str]]:
    """The files that paths, patterns and folders stand for, and the files passed over."""
    found: list[TableFile] = []
    passed_over: list[str] = []
    paths, checked = as_paths(files), set[str]()
    for path in paths:
        with reaching(path):
            tables, others = _files_at(path, len(paths) == 1, checked)
        found += tables
        passed_over += others
    if not found:
        raise ElorError(f"No table files were found in {listing(paths) or 'the list'}.")
    if twice := [path for path, count in Counter(file.path for file in found).items() if count > 1]:
        raise ElorError(f"{_title(twice[0])} is given twice, which would count its rows twice.")
    return found, passed_over


def _files_at(path: str, alone: bool, checked: set[str]) -> tuple[list[TableFile], list[str]]:
    found: list[TableFile] = []
    passed_over: list[str] = []
    fs, inner = locate(path)
    matches = [inner] if fs.exists(inner) or not has_magic(inner) else fs.glob(inner)
    if not matches or not fs.exists(matches[0]):
        if is_web(path):  # `exists` also denies a file that the server fails to send
            with unless_absent():
                fs.info(inner)
        raise ElorError(f"There is no file {path}. Check the path.")
    # Folders like year=2024 count from the first wildcard, or else from the path's end.
    root = inner if matches == [inner] else re.split(r"[*?\[]", inner)[0].rpartition("/")[0]
    url = _url_maker(path, fs, inner, root)
    for match in sorted(matches, key=_natural):
        if fs.isdir(match):
            if match != inner and _is_zarr(fs, match):
                continue  # a pattern also matches the stores written beside the tables
            tables, others = _folder(fs, match, _title(url(match)))
            passed_over += [_title(url(name)) for name in others]
        elif not (is_web(path) or fs.isfile(match)):
            raise ElorError(f"{path} is a pipe or a device. Save the table to a file first.")
        else:
            tables = [match] if match == inner or not _hidden(match, root) else []
        if not alone or tables != [inner]:  # One file, named alone, is what was meant.
            _refuse_table_formats(fs, tables, checked, path)
        for name in tables:
            partitions = _partitions(name[len(root) :]), _partitions(name)
            found.append(TableFile(url(name), _title(url(name)), *partitions))
    return found, passed_over


def format_by_name(path: str) -> str | None:
    return _FORMATS.get(_suffix(path))


def table_bytes(files: Paths) -> int:
    """The size of the files, to judge whether a cluster is worth starting."""
    return sum(_size(file.path) for file in find_files(files)[0])


def _size(url: str) -> int:
    fs, inner = locate(url)
    with reaching(url):
        return int(fs.size(inner) or 0)


def _is_zarr(fs: Any, folder: str) -> bool:
    return any(fs.exists(f"{folder}/{mark}") for mark in _ZARR_MARKS)


def _is_table(fs: Any, name: str) -> bool:
    """Go by the first bytes too, since Hive and Trino give their Parquet files no ending."""
    with suppress(OSError):
        return _suffix(name) in _FORMATS or fs.cat_file(name, start=0, end=4) == b"PAR1"
    return False


def _refuse_table_formats(fs: Any, names: list[str], checked: set[str], path: str) -> None:
    """Refuse Delta Lake and its like, which keep files of deleted rows beside current ones."""
    # Only HTTP keeps the protocol in its names, and it has no folders to look in.
    parquet = [n for n in names if format_by_name(n) in ("parquet", None) and "://" not in n]
    folders = {
        "/".join(parts[:depth])
        for parts in (name.split("/") for name in parquet)
        for depth in range(1, len(parts))
        if parts[depth - 1] and "=" not in parts[depth - 1]
    }
    for folder in sorted(folders - checked):
        checked.add(folder)
        for mark, kind in _TABLE_FORMATS.items():
            log, pattern = f"{folder}/{mark}".rsplit("/", 1)
            try:
                entries = fs.ls(log, detail=False)
            except Exception:  # Each file system has its own errors for absent or closed folders.
                continue
            if any(fnmatch(PurePosixPath(entry).name, pattern) for entry in entries):
                raise ElorError(
                    f"{path} has files of {kind} table ({folder}), which may hold rows that were "
                    "deleted or replaced. Export the table's current rows to plain Parquet with "
                    "that format's own library, and give those files."
                )


def _folder(fs: Any, folder: str, title: str) -> tuple[list[str], list[str]]:
    if _is_zarr(fs, folder):
        raise ElorError(f"{title} is a zarr store, not a table file.")
    everything = fs.find(folder)
    stores = tuple(
        name.rpartition("/")[0] + "/" for name in everything if name.endswith(_ZARR_MARKS)
    )
    names = [n for n in everything if not _hidden(n, folder) and not n.startswith(stores)]
    tables = {name for name in names if _is_table(fs, name)}
    # Beside real tables, a .txt file is a read-me.
    tables = {name for name in tables if _suffix(name) != ".txt"} or tables
    return sorted(tables, key=_natural), sorted(set(names) - tables)


def _hidden(name: str, root: str) -> bool:
    """Whether this is a marker, checksum or lock file that a writer left beside the data."""
    parts = name[len(root) :].split("/")
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)


def _natural(name: str) -> list[Any]:
    """part.2 sorts before part.10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _partitions(relative: str) -> tuple[tuple[str, str | None], ...]:
    pairs = [unquote(part).split("=", 1) for part in relative.split("/")[:-1] if "=" in part]
    return tuple((k, None if v == "__HIVE_DEFAULT_PARTITION__" else v) for k, v in pairs)


def _url_maker(path: str, fs: Any, inner: str, root: str) -> Callable[[str], str]:
    """A function from a name under `root` to its URL, which keeps the host and chain of `path`."""
    if isinstance(fs, LocalFileSystem):
        return str
    *outer, last = path.split("::")
    links = [*outer, absolute(last) if is_local(last) else last]
    # The first link names the file in zip://d.csv::a.zip, and the last in filecache::s3://b/d.csv.
    end = inner.rpartition("/")[2]
    at = next((i for i, link in enumerate(links) if "://" in link and end in link), len(outer))
    base = re.sub(r"(?<![:/])/+$", "", links[at]).removesuffix(inner[len(root) :])
    return lambda name: "::".join([*links[:at], base + name[len(root) :], *links[at + 1 :]])


def _title(url: str) -> str:
    """The file as messages name it, without any password."""
    return without_password(url).removeprefix(os.getcwd() + "/")


def _suffix(name: str) -> str:
    path = PurePosixPath((name.partition("?")[0] if "://" in name else name).lower())
    if path.suffix in _COMPRESSED:
        return PurePosixPath(path.stem).suffix or ".csv"
    return path.suffix


def identify(file: TableFile) -> TableFile:
    """The file with its format, compression and size. Its first bytes outweigh its name."""
    with open_file(file) as stream:
        magic = stream.read(16)
        size = stream.seek(0, os.SEEK_END)
    if not size:
        raise EmptyFile(f"{file.title} is empty. Export it again.")
    archive = filetype.archive_match(magic)
    compression = archive.extension if archive and archive.extension in _UNPACK else None
    if compression == "bz2" and not _BZIP2.match(magic):
        compression = None
    name = locate(file.path)[1]
    by_name = format_by_name(name) or "text"
    kind = next((kind for start, kind in _FORMAT_MAGIC.items() if magic.startswith(start)), by_name)
    if kind in ("text", "parquet"):
        return replace(file, format=kind, compression=compression, size=size)
    if compression and PurePosixPath(name.lower()).suffix in _COMPRESSED:
        raise ElorError(f"Only text and Parquet are read compressed. Unpack {file.title} first.")
    return replace(file, format=kind, size=size)


@contextmanager
def open_file(file: TableFile) -> Iterator[Any]:
    """The file's bytes, unpacked. A failure to read them is reported with the file's name."""
    fs, inner = locate(file.path)
    try:
        with reaching(file.path):
            opened = fs.open(inner, "rb")
        if isinstance(opened, AbstractBufferedFile):  # a lost connection is not a damaged file
            opened.read = reaching(file.path)(opened.read)
        with opened as raw:
            stream = _UNPACK[file.compression](raw) if file.compression else raw
            yield _only_entry(stream, file.title) if file.compression == "zip" else stream
    except PermissionError:
        raise ElorError(f"You do not have permission to read {file.title}.") from None
    except FileNotFoundError:
        raise ElorError(f"{file.title} is gone, or a worker cannot see it.") from None
    except _DAMAGE as error:
        raise ElorError(
            f"{file.title} is damaged or cut short ({error}). Copy or export it again."
        ) from None


def _only_entry(archive: zipfile.ZipFile, title: str) -> Any:
    names = [name for name in archive.namelist() if not (name.endswith("/") or _hidden(name, ""))]
    if len(names) != 1:
        raise ElorError(
            f"{title} is an archive of {listing(names, 4)}. Unpack it and name the table, or if it "
            "is a workbook, give it the ending .xlsx."
        )
    return archive.open(names[0])
