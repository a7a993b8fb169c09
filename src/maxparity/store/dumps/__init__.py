"""Stored tensors."""
