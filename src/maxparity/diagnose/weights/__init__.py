"""Faults in the weights that a candidate bound."""
