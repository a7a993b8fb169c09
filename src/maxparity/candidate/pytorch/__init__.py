"""A PyTorch model as the candidate."""
