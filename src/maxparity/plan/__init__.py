"""Turns the user's settings into a frozen plan and the keys of its stages."""
