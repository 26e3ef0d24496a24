"""From a file's bytes to blocks of whole lines in UTF-8, each ended by a line feed."""

import io
import re
from collections.abc import Iterator
from typing import Any

from elor_dask.core.errors import ElorError, warn
from elor_dask.tables.readers.base import ReadLog

MAX_LINE_BYTES = 16 * 2**20
UTF8, WINDOWS = "UTF-8", "Windows-1252"

_UTF8_CHARACTER = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")
_HIGH_BYTE = re.compile(rb"[\x80-\xff]")
# Western text has neither long runs of accented letters nor the code page's five unused bytes.
_NOT_WESTERN = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}|[\x81\x8d\x8f\x90\x9d]")


def line_blocks(
    stream: Any, size: int, encoding: str | None, title: str, line: int, log: ReadLog
) -> Iterator[tuple[int, bytes]]:
    """Blocks of about `size` characters, each with the number of its first line.

    Without `encoding`, each block is UTF-8 or else Windows-1252. No sample could choose for the
    whole file, since its first accent may come a gigabyte in.
    """
    # Bytes that cannot be decoded pass as surrogates, so that their line can be named. Latin-1
    # lets every byte through as it is.
    reader = io.TextIOWrapper(stream, encoding or "latin-1", "surrogateescape")
    try:
        while text := reader.read(size) + reader.readline(MAX_LINE_BYTES + 1):
            text = text.removesuffix("\x1a")  # the end-of-file mark of DOS programs
            if len(text) - text.rfind("\n", 0, -1) > MAX_LINE_BYTES:
                raise too_long(title, line + text.count("\n", 0, -1))
            block = text.encode("utf-8" if encoding else "latin-1")
            if not (encoding or block.isascii()):
                block = _as_utf8(block, title, line, log.encodings)
            if block and not block.endswith(b"\n"):
                block += b"\n"
            yield line, block
            count = block.count(b"\n")
            line, log.lines = line + count, log.lines + count
    except UnicodeError as error:
        where = f"from line {line} on"
        if isinstance(error, UnicodeEncodeError):
            line += error.object.count("\n", 0, error.start)
            where = f"line {line}"
        raise ElorError(
            f"{title}, {where}: the text is not valid {encoding}. Name the file's encoding with "
            "--encoding."
        ) from None
    finally:
        reader.close()


def too_long(title: str, line: int) -> ElorError:
    return ElorError(
        f"{title}, line {line}: the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. "
        "Is this a table with one row on each line?"
    )


def _as_utf8(block: bytes, title: str, line: int, seen: dict[str, int]) -> bytes:
    """Also note in `seen` the first line that shows each encoding."""

    def line_at(offset: int) -> int:
        return line + block.count(b"\n", 0, offset)

    try:
        block.decode()
        converted, sign_of_utf8 = block, _HIGH_BYTE
    except UnicodeDecodeError as error:
        seen.setdefault(WINDOWS, line_at(error.start))
        if match := _NOT_WESTERN.search(block):
            raise ElorError(
                f"{title}, line {line_at(match.start())}: the text is neither {UTF8} nor "
                f"{WINDOWS}. Name its encoding with --encoding, such as cp1251, shift_jis or gbk."
            ) from None
        converted, sign_of_utf8 = block.decode("cp1252").encode(), _UTF8_CHARACTER
    if UTF8 not in seen and (match := sign_of_utf8.search(block)):
        seen[UTF8] = line_at(match.start())
    return converted


def report_encodings(title: str, seen: dict[str, int]) -> None:
    if len(seen) > 1:
        raise ElorError(
            f"{title}: line {seen[UTF8]} looks like {UTF8} but line {seen[WINDOWS]} does not. "
            "Save the file again in one encoding, or name its encoding with --encoding."
        )
    if WINDOWS in seen:
        warn(
            f"{title} is not UTF-8 (line {seen[WINDOWS]}), and was read as {WINDOWS}. If its "
            "accents look wrong, pass --encoding."
        )
