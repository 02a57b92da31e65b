"""Each plot draws on an empty matplotlib figure, and sizes it."""
