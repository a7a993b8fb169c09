"""The search at the source level: which expression decided a fault, and the edit that mends it."""
