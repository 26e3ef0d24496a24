"""Carry a fitted model on with new rows. Its earlier rows stay only as a quadratic."""
