"""The nearest numbers and probabilities that obey the hard rules."""
