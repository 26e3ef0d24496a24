"""From a file's bytes to blocks of whole lines in UTF-8, each ended by a line feed."""

import codecs
import re
from collections.abc import Callable, Iterator

import numpy as np

from elor_dask.core.errors import ElorError

MAX_LINE_BYTES = 16 * 2**20
UTF8, WINDOWS = "UTF-8", "Windows-1252"

_STRIP_BYTES = 2**16
_MARKS = {  # UTF-32 comes first because its mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_HIGH_BYTE = re.compile(rb"[\x80-\xff]")
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")
# Western text has neither long runs of accented letters nor the code page's five unused bytes.
_NOT_WESTERN = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")


def evident_encoding(start: bytes) -> str | None:
    """The encoding that a file's first bytes prove, if any."""
    for mark, name in _MARKS.items():
        if start.startswith(mark):
            return name
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def can_split(encoding: str | None) -> bool:
    """Whether a reader may start after any line feed byte."""
    return encoding is None or not codecs.lookup(encoding).name.startswith(
        ("utf-16", "utf-32", "utf-7", "iso2022")
    )


def offsets_of(text: bytes, byte: bytes) -> np.ndarray:
    """Searched in strips: a worker's allocator would map a mask of the whole block afresh."""
    data = np.frombuffer(text, np.uint8)
    starts = range(0, len(data) if byte in text else 0, _STRIP_BYTES)
    found = [np.flatnonzero(data[i : i + _STRIP_BYTES] == ord(byte)) + i for i in starts]
    return np.concatenate(found) if found else np.empty(0, np.intp)


def count_lines(text: bytes) -> int:
    return len(offsets_of(text, b"\n"))


def too_long(title: str, line: int) -> ElorError:
    return ElorError(
        f"{title}, line {line}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
        "Is this a table with one row on each line?"
    )


def line_blocks(
    chunks: Iterator[bytes], encoding: str | None, title: str, line: int, seen: dict[str, int]
) -> Iterator[tuple[int, bytes]]:
    """Blocks with the number of their first line, and an empty one that gives the end.

    Without `encoding`, each block is UTF-8 or else Windows-1252, as noted in `seen`: the first
    accent may come a gigabyte into the file.
    """
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    rest, ended = b"", False
    while not ended:
        chunk = next(chunks, b"")
        ended = not chunk
        if decoder:
            try:
                chunk = decoder.decode(chunk, ended).encode()
            except UnicodeError as error:
                before = rest
                if isinstance(error, UnicodeDecodeError):
                    before += error.object[: error.start].decode(error.encoding, "ignore").encode()
                raise ElorError(
                    f"{title}, line {line + count_lines(before)}: the text is not valid "
                    f"{encoding}. Name the file's encoding with --encoding."
                ) from None
        # A carriage return at the very end may be half of a Windows line end.
        cut = len(chunk) if ended else (chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1)
        if cut or ended:
            text, rest = b"".join((rest, memoryview(chunk)[:cut])), chunk[cut:]
        else:
            text, rest = b"", rest + chunk
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if ended:
            text = text.removesuffix(b"\x1a")  # the end-of-file mark of DOS programs
        if text:
            text = text if text.endswith(b"\n") else text + b"\n"
            if not decoder and not text.isascii():
                text = _guess(text, title, line, seen)
            yield line, text
            line += count_lines(text)
        if len(rest) > MAX_LINE_BYTES:
            raise too_long(title, line)
    yield line, b""


def _first_not_utf8(text: bytes) -> int | None:
    start = 0
    try:
        while start < len(text):
            start += codecs.utf_8_decode(text[start : start + _STRIP_BYTES], "strict", False)[1]
    except UnicodeDecodeError as error:
        return start + error.start
    return None


def _guess(text: bytes, title: str, line: int, seen: dict[str, int]) -> bytes:
    def line_at(offset: int) -> int:
        return line + text.count(b"\n", 0, offset)

    def note(name: str, search: Callable[[bytes], re.Match[bytes] | None]) -> None:
        if name not in seen and (match := search(text)):
            seen[name] = line_at(match.start())

    if (fault := _first_not_utf8(text)) is None:
        note(UTF8, _HIGH_BYTE.search)
        return text
    seen.setdefault(WINDOWS, line_at(fault))
    if foreign := _NOT_WESTERN.search(text):
        raise ElorError(
            f"{title}, line {line_at(foreign.start())}: the text is neither {UTF8} nor {WINDOWS}. "
            "Name its encoding with --encoding, for example cp1251, shift_jis or gbk."
        )
    note(UTF8, _UTF8_CHARACTER.search)
    return text.decode("cp1252").encode()


def check_one_encoding(title: str, seen: dict[str, int]) -> None:
    if len(seen) > 1:
        raise ElorError(
            f"{title}: line {seen[UTF8]} looks like {UTF8} but line {seen[WINDOWS]} does not. "
            "Save the file again in one encoding, or name its encoding with --encoding."
        )
