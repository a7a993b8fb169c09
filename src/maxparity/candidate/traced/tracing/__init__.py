"""Stands in for the compiler and the GPUs while MAX builds a model."""
