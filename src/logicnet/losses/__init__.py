"""Losses that train a network on rules."""
