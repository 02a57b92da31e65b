"""Cheap refits of a model to new responses."""
