"""Linear algebra that NumPy and SciPy do not offer in the form that is needed."""
