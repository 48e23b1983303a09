"""Weighing noisy rules, and labelling rows by them, with few labels or none. `label_model.py` is the way in."""
