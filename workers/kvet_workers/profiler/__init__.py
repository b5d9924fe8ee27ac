"""NVIDIA's Nsight Compute: how to call it, and how to read its report.

A job's process uses this, so it needs only the standard library.
"""
