"""Internal: the three zarr stores: schemas, safe writing and reading."""
