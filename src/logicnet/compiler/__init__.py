"""Ground rules to a circuit."""
