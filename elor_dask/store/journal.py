"""A fit's checkpoint: the result of each stage, filed under all that went into it.

A fit is a function of its settings and of its stages' results, so a resumed fit simply starts again
and finds the answers here. If it asks something else, as it may when another machine rounds
differently, it finds no answer and computes one.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from elor_dask.core.errors import warn
from elor_dask.execution.progress import Listener
from elor_dask.store.digests import digest
from elor_dask.store.moving import write_file
from elor_dask.store.reading import list_files, locate, reaching
from elor_dask.store.records import from_bytes, to_bytes

T = TypeVar("T")


class Journal:
    def __init__(self, folder: str, listener: Listener) -> None:
        self._listener = listener
        self._folder, self._earlier = folder, set(list_files(folder))

    def cached(self, name: str, inputs: Any, compute: Callable[[], T]) -> T:
        file = f"{digest((name, inputs))}.npz"
        url = f"{self._folder}/{file}"
        if file in self._earlier:
            fs, inner = locate(url)
            try:
                answer = from_bytes(fs.cat_file(inner))
            except Exception:  # damage shows in many ways, and all have one cure
                warn(f"The checkpoint of the stage {name!r} is damaged, so it is computed again.")
            else:
                self._listener.replayed(name)
                return answer
        answer = compute()
        try:
            content = to_bytes(answer)
        except TypeError as error:
            warn(f"The stage {name!r} has no checkpoint, because {error}.")
        else:
            with reaching(self._folder):
                write_file(url, content)
        return answer
