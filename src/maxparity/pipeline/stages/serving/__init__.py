"""The stages that follow right layers: decoding, batches, the tokenizer and the server."""
