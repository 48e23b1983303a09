"""What every method's training shares: the loop, jobs, checkpoints and data parallelism."""
