"""The tokenizer, the sampler and a real server."""
