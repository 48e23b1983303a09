"""Readers and writers for users' files, and the saved-model folder."""
