"""Checks a program or a test suite as it runs, and records its calls."""
