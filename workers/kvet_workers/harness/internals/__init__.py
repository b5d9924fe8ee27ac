"""Everything that reaches into the internals of Triton or PyTorch."""
