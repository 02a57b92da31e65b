"""What a fit says about its parameters."""
