"""Internal: fit functions that return plain records."""
