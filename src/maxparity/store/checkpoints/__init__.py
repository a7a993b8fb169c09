"""Finds, fetches and reads a model's files."""
