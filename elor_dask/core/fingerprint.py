"""What tells one set of training rows from another, and one feature's values from another's."""

from dataclasses import dataclass

import numpy as np

from elor_dask.core.hashing import scramble

_FIRST_ROWS = 4096  # all of these are looked at, and then one in every
_STRIDE = 251


@dataclass(frozen=True)
class Fingerprint:
    """Those of two blocks add up, so it does not depend on how the rows were chunked.

    digest: of the rows' places and labels, and of the weights of those that are looked at.
    sums: each feature's values in those `n_rows` rows, each times a random factor. With only
        signs for factors, two columns of 0 and 1 would often have the same sum.
    """

    digest: int
    sums: np.ndarray
    n_rows: int

    @classmethod
    def of(
        cls, X: np.ndarray, numbers: np.ndarray, ranks: np.ndarray, weights: np.ndarray
    ) -> "Fingerprint":
        """`numbers` are the rows' places in the data, in rising order."""
        places = numbers + np.int64(1)  # their products wrap round, as a digest's may
        digest = int(np.einsum("i,i,i", places, places, ranks)) + int(places @ places)
        low, high = (numbers[0], numbers[-1] + 1) if len(numbers) else (0, 0)
        wanted = np.union1d(
            np.arange(low, min(high, _FIRST_ROWS)), np.arange(low + -low % _STRIDE, high, _STRIDE)
        )
        at = np.searchsorted(numbers, wanted)
        at = at[numbers[at] == wanted]
        noise = scramble(places[at].astype(np.uint64))
        # A weight's leading bits, so that it may have been stored in either precision.
        bits = np.frexp(weights[at])[0].astype(np.float32).view(np.uint32)
        digest += int(scramble(noise + bits).sum(dtype=np.uint64))
        factors, sums = noise.view(np.int64) * 2.0**-62, np.zeros(X.shape[1])
        for start in range(0, len(at), 256):
            some = slice(start, start + 256)
            sums += factors[some] @ np.nan_to_num(X[at[some]])
        return cls(digest % 2**64, sums, len(at))

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        digest = (self.digest + other.digest) % 2**64
        return Fingerprint(digest, self.sums + other.sums, self.n_rows + other.n_rows)

    @property
    def marks(self) -> np.ndarray:
        """A number for each feature, of about the size of its values."""
        return self.sums / max(self.n_rows, 1) ** 0.5
