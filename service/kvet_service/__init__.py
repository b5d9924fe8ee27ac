"""The HTTP service, its store and its scheduler. Nothing here imports torch."""
