"""Fits that are ready to run, and their results."""
