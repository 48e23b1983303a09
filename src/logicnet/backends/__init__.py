"""Walking a circuit on a batch."""
