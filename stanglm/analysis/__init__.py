"""What can be learnt from a fit, written once for both kinds."""
