"""From table files to batches of cells, with one reader for each family of formats."""
