"""The same LAPACK-shaped routines over SciPy and over cuSOLVER."""
