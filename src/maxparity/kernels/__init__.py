"""Compiles the distinct ops of a traced model alone, and runs each against the evaluator."""
