"""`kvet mcp`: kernelvet as tools for a model, over the Model Context Protocol."""
