"""Rules on top of a scikit-learn estimator that the user brings."""
