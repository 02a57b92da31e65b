"""What a fit says about rows."""
