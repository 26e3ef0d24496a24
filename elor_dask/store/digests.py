"""Short digests that tell whether a value, or a set of files, is the same as before."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from hashlib import file_digest, sha256
from pickle import PicklingError
from typing import Any

import cloudpickle
import numpy as np
import zarr
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from elor_dask.store.reading import is_local, list_files, local_facts, locate

_READ_WHOLE = 128 * 2**20
_CONTENT_TAGS = ("ETag", "md5Hash", "crc32c")  # object stores derive these from the content


def digest(value: Any) -> str:
    """Covers all that a worker would be sent, but a zarr array counts by its name and shape.

    The value is pickled only to be hashed. Nothing is ever unpickled.
    """
    sink = _Sink()
    try:
        _Describer(sink).dump(value)
    except (PicklingError, ValueError):
        # It refers to itself, as lambdas do. Equal values may then differ, which is the safe error.
        sink.write(cloudpickle.dumps(value))
    return sink.hash.hexdigest()[:32]


class _Sink:
    def __init__(self) -> None:
        self.hash = sha256()
        self.write = self.hash.update


class _Describer(cloudpickle.Pickler):
    """Leaves out what differs between equal values: sharing, caches, strides and hash order."""

    def __init__(self, sink: _Sink) -> None:
        super().__init__(sink, protocol=5)
        self.fast = True  # no references to earlier objects
        self._recipes: dict[Any, str] = {}

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, np.ndarray):
            plain = value.dtype.kind in "biufc"
            content = sha256(np.ascontiguousarray(value).data).digest() if plain else value.tolist()
            return digest((str(value.dtype), value.shape, content))
        if isinstance(value, zarr.Array):
            return f"zarr {value.basename} {value.shape}"
        if isinstance(value, Delayed):
            return self._recipe(value.dask, value.key)
        if isinstance(value, set | frozenset):
            return digest(("set", sorted(map(digest, value))))
        if is_dataclass(value) and not isinstance(value, type):
            return digest((type(value), [getattr(value, item.name) for item in fields(value)]))
        return None

    def _recipe(self, graph: Mapping[Any, Any], key: Any) -> str:
        """A lazy value counts by the calls that make it, since its keys are new in each run."""
        if key not in self._recipes:
            node = graph[key]
            if type(node) is Task:
                arguments = [
                    self._recipe(graph, item.key) if isinstance(item, TaskRef) else item
                    for item in node.args
                ]
                node = node.func, arguments, node.kwargs
            self._recipes[key] = digest(node)
        return self._recipes[key]


def files_digest(places: Mapping[str, str]) -> str:
    """Of named files and folders. Little data counts by its content, and much by its file times.

    So a large input is never read for this, at the price that touching it counts as a change.
    """
    files = {}
    for title, place in places.items():
        fs, inner = locate(place)
        if not place.endswith("/") and fs.isfile(inner):
            files[title, ""] = place, local_facts(inner) if is_local(place) else fs.info(inner)
        else:
            folder = place.rstrip("/")
            listed = list_files(folder).items()
            files |= {(title, name): (f"{folder}/{name}", facts) for name, facts in listed}
    small = sum(facts["size"] or 0 for _, facts in files.values()) <= _READ_WHOLE
    return digest([(key, _state(*files[key], small)) for key in sorted(files)])


def _state(url: str, facts: dict[str, Any], small: bool) -> Any:
    if tag := next((facts[name] for name in _CONTENT_TAGS if facts.get(name)), None):
        return facts["size"], tag
    if small:
        fs, inner = locate(url)
        with fs.open(inner, "rb") as file:
            return file_digest(file, "sha256").digest()
    if "times" in facts:
        return facts["size"], *facts["times"]
    return str(sorted(facts.items()))
