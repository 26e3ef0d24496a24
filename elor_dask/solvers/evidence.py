"""What each term of a fit adds to the log marginal likelihood, without fitting again.

That is the log of its prior's density at 0 over its posterior's: the Savage-Dickey ratio.
"""

from collections.abc import Sequence

import numpy as np

from elor_dask.core.information import Posterior


def dispensable(
    params: np.ndarray,
    posteriors: Sequence[Posterior],
    precision: np.ndarray,
    terms: Sequence[slice],
    least: float,
) -> list[int]:
    """Which of the `terms`, each a span of parameters, gain less than `least` for the mean member.

    The weakest is set to 0 before the next is judged, so that of two alike terms one stays.
    """
    index = posteriors[0].index
    places = [slice(*np.searchsorted(index, [span.start, span.stop])) for span in terms]
    rest = np.array([posterior.rest for posterior in posteriors])
    variance = np.where(rest > 0, rest, 1)
    apart = (rest > 0) * (params**2 / variance + np.log(variance * np.maximum(precision, 1e-300)))
    mean, prior = params[:, index, None], precision[:, index]
    covariance = np.array([posterior.root.T @ posterior.root for posterior in posteriors])

    def gain(term: int) -> float:
        place = places[term]
        own, effect = covariance[:, place, place], mean[:, place]
        twice = (effect * np.linalg.solve(own, effect)).sum(axis=(1, 2))
        twice += np.linalg.slogdet(own)[1] + np.log(prior[:, place]).sum(axis=1)
        return float((twice + apart[:, terms[term]].sum(axis=1)).clip(0).mean() / 2)

    left, dropped = list(range(len(terms))), []
    while left and gain(weakest := min(left, key=gain)) < least:
        left.remove(weakest)
        dropped.append(weakest)
        place = places[weakest]
        follows = np.linalg.solve(covariance[:, place, place], covariance[:, place]).swapaxes(1, 2)
        mean, covariance = (
            mean - follows @ mean[:, place],
            covariance - follows @ covariance[:, place],
        )
    return dropped
