"""A traced graph as plain data, and its evaluator. Nothing here imports `max`."""
