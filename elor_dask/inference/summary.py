"""A model's parameters as a table."""

from itertools import pairwise

import numpy as np
import pandas as pd

from elor_dask.models.model import Model


def summarise(model: Model) -> pd.DataFrame:
    """One row for each coefficient and each finite threshold of each member."""
    labels, tables = model.levels.tolist(), []
    cuts = [f"{low}|{high}" for low, high in pairwise(labels)]
    coef_se, thresholds_se = model.standard_errors
    for member, name in enumerate(model.member_names):
        own = cuts if model.settings.single else ["", *cuts, ""][member : member + 2]
        table = pd.DataFrame(
            {
                "member": name,
                "term": [*model.feature_names, *own],
                "kind": ["coefficient"] * len(model.feature_names) + ["threshold"] * len(own),
                "coef": np.append(model.coef[member], model.thresholds[member]),
                "se": np.append(coef_se[member], thresholds_se[member]),
            }
        )
        tables.append(table[np.isfinite(table["coef"])])
    return pd.concat(tables, ignore_index=True)
