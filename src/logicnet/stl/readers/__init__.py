"""Sensor recordings in files."""
