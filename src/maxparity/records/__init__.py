"""Typed records that pass between stages."""
