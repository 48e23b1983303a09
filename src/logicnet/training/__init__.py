"""The training loop, and the default networks that `fit` trains with it."""
