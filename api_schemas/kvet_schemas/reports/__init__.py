"""Jobs as text for other programs to show. `kvet check` and the GitHub bot share these."""
