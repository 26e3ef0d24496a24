"""Internal: the scikit-learn classes, which validate, encode and delegate."""
