"""From failed checks to findings: merged, shrunk, explained, and written as a script."""
