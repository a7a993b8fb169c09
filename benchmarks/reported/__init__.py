"""Faults from the public bug reports of other runtimes, rebuilt in a PyTorch candidate."""
