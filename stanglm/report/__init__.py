"""Fits as text, tables, plots and HTML."""
