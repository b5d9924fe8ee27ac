"""Suites, as strategies over the choices of an op's inputs."""
