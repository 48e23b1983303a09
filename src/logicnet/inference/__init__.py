"""Groundings to circuits, the kernels that walk them, and the teacher."""
