"""The logic of serve_check. It imports neither MAX nor PyTorch, so it runs on either side."""
