"""Internal: the `elor` command, which parses and forwards."""
