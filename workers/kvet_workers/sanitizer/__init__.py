"""NVIDIA's compute-sanitizer: how to call it, and how to read its report."""
