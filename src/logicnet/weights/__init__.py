"""Rule weights that adapt during training or are learned from labels."""
