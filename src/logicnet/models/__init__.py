"""The default networks and text encoders, and the tensors that they read."""
