"""From cells to numbers, dates and labels, whether they come from a file or a data frame."""
