"""Internal: links, losses, relabelling, fusion rules and measures, in NumPy."""
