"""Internal: terms, the design, penalties and the objective. Nothing here knows of Dask."""
