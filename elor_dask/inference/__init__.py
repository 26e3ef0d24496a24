"""Internal: what a fitted model says, with its uncertainty."""
