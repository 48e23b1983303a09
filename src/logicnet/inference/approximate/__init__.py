"""Rules as a network of small automata, for what no circuit holds: parts past the budget, and linked rows."""
