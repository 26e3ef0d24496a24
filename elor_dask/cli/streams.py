"""Keep control characters in users' text from reaching the terminal, whoever prints them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from elor_dask.core.errors import printable


class _Printable:
    """A text stream that escapes what is written to it."""

    buffer = None  # click would write there directly, if the encoding were ASCII

    def __init__(self, stream: Any) -> None:
        # Rich writes to the stream of this name, and so keeps its colours and its bars. Text that
        # is given to Rich must therefore be made printable first.
        self.rich_proxied_file = stream

    def write(self, text: str) -> int:
        return self.rich_proxied_file.write(printable(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)


@contextmanager
def printable_streams() -> Iterator[None]:
    """Escape control characters in all that goes to stdout and stderr."""
    with redirect_stdout(_Printable(sys.stdout)), redirect_stderr(_Printable(sys.stderr)):
        yield


def print_csv(text: str) -> None:
    """In a file, a carriage return inside a cell is part of the cell, and stays."""
    if sys.stdout.isatty():
        print(text, end="")
    else:
        stream = getattr(sys.stdout, "rich_proxied_file", sys.stdout)
        stream.write("\r".join(map(printable, text.split("\r"))))
