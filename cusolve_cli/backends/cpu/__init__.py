"""The back end over NumPy and the LAPACK that SciPy ships."""
