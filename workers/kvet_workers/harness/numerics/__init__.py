"""Judges numbers against the reference."""
