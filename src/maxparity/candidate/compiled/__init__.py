"""A candidate, or a single op, that MAX compiles."""
