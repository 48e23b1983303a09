"""The default model for tables: several kinds of learner, and their blend. `blending.py` is the way in."""
