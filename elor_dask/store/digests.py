"""Digests of input files and of settings. Scaling runs store the first, so it never changes."""

import io
import pickle
from collections.abc import KeysView, Mapping, ValuesView
from dataclasses import fields, is_dataclass
from hashlib import file_digest, sha256
from typing import Any
from uuid import uuid4

import numpy as np

from elor_dask.store.reading import is_local, list_files, local_facts, locate, reaching

_READ_WHOLE = 128 * 2**20
_CONTENT_TAGS = ("ETag", "md5Hash", "crc32c")  # object stores derive these from the content


def files_digest(places: Mapping[str, str]) -> str:
    """Hash named files and folders: small ones by content, and large ones by sizes and times.

    So a large input is never read for this, at the price that touching it counts as a change.
    """
    files = {}
    for title, place in places.items():
        fs, inner = locate(place)
        with reaching(place):
            if not place.endswith("/") and fs.isfile(inner):
                files[title, ""] = place, local_facts(inner) if is_local(place) else fs.info(inner)
                continue
        folder = place.rstrip("/")
        listed = list_files(folder).items()
        files |= {(title, name): (f"{folder}/{name}", facts) for name, facts in listed}
    small = sum(facts["size"] or 0 for _, facts in files.values()) <= _READ_WHOLE
    return _digest([(key, _state(*files[key], small)) for key in sorted(files)])


def value_digest(value: Any) -> str:
    """The same for equal settings or models, in any process. What cannot be pickled is unique."""
    try:
        return _digest(_plain(value))
    except (pickle.PicklingError, TypeError, AttributeError):
        return uuid4().hex


def _plain(value: Any) -> Any:
    """Without what equal values may differ in: order of keys, layout in memory, and caches."""
    if isinstance(value, str | int | float):
        return value
    if is_dataclass(value) and not isinstance(value, type):
        return type(value), [_plain(getattr(value, item.name)) for item in fields(value)]
    if isinstance(value, np.ndarray):
        cells = _plain(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return str(value.dtype), value.shape, cells
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in sorted(value, key=repr)}
    if isinstance(value, set | frozenset):
        return set, _plain(sorted(value, key=repr))
    if isinstance(value, list | tuple | KeysView | ValuesView):
        return list(map(_plain, value))
    return value


def _digest(value: Any) -> str:
    pickler = pickle.Pickler(content := io.BytesIO(), protocol=5)  # only hashed, and never stored
    pickler.fast = True  # equal values give equal bytes, whether or not they share objects
    pickler.dump(value)
    return sha256(content.getvalue()).hexdigest()[:32]


def _state(url: str, facts: dict[str, Any], small: bool) -> Any:
    if tag := next((facts[name] for name in _CONTENT_TAGS if facts.get(name)), None):
        return facts["size"], tag
    if small:
        fs, inner = locate(url)
        if not is_local(url):  # in one request, since not every web server can send a part
            with reaching(url):
                return sha256(fs.cat_file(inner)).digest()
        with fs.open(inner, "rb") as file:
            return file_digest(file, "sha256").digest()
    if "times" in facts:
        return facts["size"], *facts["times"]
    return str(sorted(facts.items()))
