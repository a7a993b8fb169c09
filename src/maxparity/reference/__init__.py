"""The PyTorch side: load, dump and replay."""
