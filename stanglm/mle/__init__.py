"""Likelihoods, conditional modes and their optimisation, in NumPy and SciPy."""
