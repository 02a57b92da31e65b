"""The example data sets. README.md beside them gives their sources and licences."""
