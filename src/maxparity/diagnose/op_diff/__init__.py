"""Finds the operation at which the two sides of a sublayer diverge. It knows no cause."""
