"""Runs MAX's own pipeline with the evaluator in place of the compiler."""
