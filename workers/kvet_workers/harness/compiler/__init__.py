"""Triton's compiler, run once for each binary, side by side, and within a budget."""
