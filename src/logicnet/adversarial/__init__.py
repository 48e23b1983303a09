"""Searches over a network's inputs."""
