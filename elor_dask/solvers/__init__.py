"""Internal: optimisers that see an objective, never the data."""
