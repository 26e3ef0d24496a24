"""Internal: from a formula's text to the terms of a design. Nothing here knows of Dask."""
