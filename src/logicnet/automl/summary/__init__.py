"""What `fit` finds out about each rule, for the report."""
