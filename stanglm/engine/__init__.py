"""Installing, building and running Stan."""
