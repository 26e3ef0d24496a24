"""Internal: whole jobs, from store to store."""
