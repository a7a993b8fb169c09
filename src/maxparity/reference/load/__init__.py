"""Loads a Hugging Face model, and names its modules."""
