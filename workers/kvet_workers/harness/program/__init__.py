"""Inside a program of the user's, under `kvet run` or `pytest --kvet`."""
