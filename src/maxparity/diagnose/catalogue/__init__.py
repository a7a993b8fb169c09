"""Puts known mistakes into the reference, until it reproduces the candidate."""
