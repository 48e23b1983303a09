"""Rule text to an immutable tree, and the tree to groundings. Knows no tensors."""
