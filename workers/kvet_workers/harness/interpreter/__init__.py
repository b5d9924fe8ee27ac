"""Triton's interpreter, made to behave as a GPU does."""
