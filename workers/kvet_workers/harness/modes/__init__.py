"""Each mode is a module with `run(trial)`, listed in `kvet_schemas.modes`."""
