"""The checks past the layers: decoding, long context, embeddings, the tokenizer and the server.

Each returns a `ServingResult`. decoding/ and server/ import neither MAX nor PyTorch, so they run on
either side. The files beside them load the models, and are what the stages call in their workers.
"""
