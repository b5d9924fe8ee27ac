"""Kernels that are not Triton's: CUDA C++, and any language that launches through the driver."""
