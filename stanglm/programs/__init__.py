"""Stan programs, their data, and the way back from their draws to parameters."""
