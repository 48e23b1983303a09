"""The teacher for what no circuit holds: linked rows, and parts past the budget."""
