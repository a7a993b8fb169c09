"""Finds the operation at which the two sides of a sublayer part. It knows no cause."""
