"""What runs a candidate: PyTorch, a traced graph or a compiled one. Only this imports `max`."""
