"""Steps a model through the conditions of batching and caching."""
