"""The contract between clients, the service and workers."""
