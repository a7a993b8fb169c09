"""The kinds of edit that are proposed for a statement, and how each is written."""
