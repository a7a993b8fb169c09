"""Benchmarks. They are slow, resumable, and outside CI."""
