"""Errors, and the noise floor that they are held to."""
