"""The fuzzy and DL2 losses, which read the ground rules with no circuit."""
