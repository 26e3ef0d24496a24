"""Which rows count, in fitting and in scoring."""

from collections import Counter

import numpy as np

NO_LABEL, ZERO_WEIGHT = "no label", "zero weight"
HELD_OUT, MISSING_FEATURE = "held out", "missing feature"


def rows_that_count(
    unlabelled: np.ndarray,
    weights: np.ndarray | None = None,
    held_out: np.ndarray | None = None,
    incomplete: np.ndarray | None = None,
) -> tuple[np.ndarray, Counter[str]]:
    """A mask of the rows that count, and how many are left out, each for its first reason."""
    reasons = {
        NO_LABEL: unlabelled,
        ZERO_WEIGHT: None if weights is None else weights == 0,
        HELD_OUT: held_out,
        MISSING_FEATURE: incomplete,
    }
    counts, left_out = np.ones(len(unlabelled), bool), Counter[str]()
    for reason, applies in reasons.items():
        if applies is not None:
            left_out[reason] = int(np.count_nonzero(counts & applies))
            counts &= ~applies
    return counts, +left_out
