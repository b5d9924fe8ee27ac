"""One file for each resource. Routes parse and answer; decisions and SQL live elsewhere."""
