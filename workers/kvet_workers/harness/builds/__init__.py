"""Builds C++ and CUDA extensions in PyTorch's place: once, in parts, and with the user's lines."""
