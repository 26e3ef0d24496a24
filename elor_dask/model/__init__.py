"""Internal: a fitted model and its predictions. It needs neither Dask nor scikit-learn."""
