"""Runs the workflow and single kernels on a real GPU. docs/gpu-results.md has the results."""
