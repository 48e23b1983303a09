"""The probabilities that agree with the rules and are nearest to a model's own."""
