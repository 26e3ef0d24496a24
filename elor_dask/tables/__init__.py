"""Internal: table files, data frames and column encoding."""
