"""Alignment, metrics and the noise floor, in NumPy and Arrow only."""
