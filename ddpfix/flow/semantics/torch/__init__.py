"""The meaning of PyTorch, and of the libraries that build on it."""
