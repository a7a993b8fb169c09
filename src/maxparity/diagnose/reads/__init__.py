"""Causes in which parts of its weights a traced graph reads."""
