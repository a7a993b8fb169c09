"""Ports with planted faults. Nothing here imports maxparity."""
