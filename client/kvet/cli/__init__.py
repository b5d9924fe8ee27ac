"""The `kvet` command. Each command imports what it needs when it is called."""
