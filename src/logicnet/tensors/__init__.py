"""A caller's logits, givens, mask, targets and weights, checked and brought to one shape."""
