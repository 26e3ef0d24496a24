"""Internal: from rows to a fitted model. The first pass, the members, the fusion, and streams."""
