"""Checks the reference, and makes the probes."""
