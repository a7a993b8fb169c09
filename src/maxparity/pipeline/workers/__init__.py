"""The processes that hold the reference and the candidate."""
