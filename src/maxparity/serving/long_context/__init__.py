"""Checks the positions that no probe reaches, up to the length that would be served.

A request runs a few tokens at each, and skips those between. Both sides take the keys and values of
a skipped token to be zero, and carry any recurrent state over.
"""
