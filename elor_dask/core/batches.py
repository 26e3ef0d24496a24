"""Cut rows into batches for the arithmetic."""

from collections.abc import Iterator

_BATCH_CELLS = 2**17


def batches(n_rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that stay in the processor's cache, and are short enough for float32 sums."""
    step = min(4096, max(2048, _BATCH_CELLS // max(1, width)))
    return (slice(start, start + step) for start in range(0, n_rows, step))
