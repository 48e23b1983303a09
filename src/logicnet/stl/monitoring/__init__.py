"""Checking logs against named requirements."""
