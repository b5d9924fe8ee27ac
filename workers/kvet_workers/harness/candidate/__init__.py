"""Loads the candidate and its reference, and calls them as the op."""
