"""Input sources: each turns a case into the arguments of a call."""
