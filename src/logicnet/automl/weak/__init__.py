"""`fit` with few labels or none: the rules label the rows, and a student learns from those labels."""
