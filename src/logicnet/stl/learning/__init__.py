"""Learning a formula for each class from labelled signals."""
