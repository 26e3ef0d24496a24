"""Internal: blocks of rows, passes over them, and the clusters that run those."""
