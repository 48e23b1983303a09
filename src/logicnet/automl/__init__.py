"""`fit`, `predict`, `check` and `repair` on users' data, and the scikit-learn estimators."""
