"""Rule weights that adapt during training, or are learned with labels or without."""
