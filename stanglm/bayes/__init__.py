"""Sampling a posterior, and checking the run."""
