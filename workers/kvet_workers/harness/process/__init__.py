"""A job's process, from its fork to its answers."""
