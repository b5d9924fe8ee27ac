"""The dashboard: pages that the service renders itself, with one stylesheet and a little script."""
