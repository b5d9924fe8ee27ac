"""Public benchmarks' problems as an input source. Each format has one adapter."""
