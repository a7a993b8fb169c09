"""The steps that run a PyTorch candidate."""
