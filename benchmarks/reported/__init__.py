"""Faults from public bug reports, rebuilt in a PyTorch candidate and as MAX ports."""
