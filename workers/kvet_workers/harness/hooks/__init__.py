"""What reaches into Triton and PyTorch to watch them."""
