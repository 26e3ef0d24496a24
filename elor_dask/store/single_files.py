"""Outputs that are one file. Like a store, each replaces only one of its own kind."""

import os
from dataclasses import dataclass

from elor_dask.core.errors import ElorError
from elor_dask.store.moving import write_file
from elor_dask.store.reading import Location, absolute, locate
from elor_dask.store.writing import already_exists


@dataclass(frozen=True)
class FileKind:
    """A file of this kind is known by `mark`, which lies in its first `mark_within` bytes."""

    name: str
    endings: tuple[str, ...]
    mark: bytes
    mark_within: int

    def check_target(self, out: Location, overwrite: bool) -> None:
        if not os.fspath(out).lower().endswith(self.endings):
            raise ElorError(
                f"The name of {self.name} must end in {self.endings[0]}, and {out} does not. "
                "Check the order of the paths."
            )
        fs, inner = locate(absolute(out))
        if not fs.exists(inner):
            return
        if not fs.isfile(inner) or self.mark not in fs.head(inner, self.mark_within):
            raise ElorError(
                f"{out} exists and is not {self.name}, so it is never replaced. "
                "Choose another path."
            )
        if not overwrite:
            raise already_exists(out)

    def write(self, out: Location, content: bytes, overwrite: bool) -> None:
        self.check_target(out, overwrite)  # a file may have appeared while the content was made
        try:
            write_file(absolute(out), content)
        except OSError as error:
            raise ElorError(f"Cannot write {out}: {error}. Choose another place.") from error
