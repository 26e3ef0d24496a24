"""A stratified sample of clusters. Run as a module, it prints the table for svyolr.R."""

import numpy as np
import pandas as pd

FEATURES = ["age", "treated", "income"]


def households():
    """Six regions of 4 to 9 villages, which are numbered anew in each. Rows are in no order."""
    random = np.random.default_rng(0)
    villages = [(region, village) for region in range(6) for village in range(4 + region)]
    place = np.append(np.arange(len(villages)), random.integers(len(villages), size=700))
    region, village = np.array(villages)[random.permutation(place)].T
    shared = random.normal(size=(2, 6, 9))[:, region, village]
    age, treated = random.normal(size=len(place)), random.integers(2, size=len(place))
    income = shared[0] + region / 2 + random.normal(size=len(place))
    latent = age / 2 + treated - income / 4 + shared[1] + region / 3
    return pd.DataFrame(
        {
            "y": np.searchsorted([-0.5, 1, 2.5], latent + random.logistic(size=len(place))),
            "age": age,
            "treated": treated,
            "income": income,
            "w": random.uniform(50, 100, len(place)) * (1 + region),
            "region": np.array(list("ABCDEF"))[region],
            "village": village,
            "villages": np.array([4, 10, 12, 30, 11, 100])[region],
            "people": 200 + 100 * region,
            # A subpopulation that misses some villages, and one region.
            "domain": (age > -0.5) & (village != 1) & (region != 2),
        }
    )


if __name__ == "__main__":
    print(households().to_csv(index=False))
