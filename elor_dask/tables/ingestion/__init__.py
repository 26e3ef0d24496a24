"""The passes over a table that make a dataset store: read, count and write."""
