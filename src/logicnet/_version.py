"""The version, in a module of its own so that the lower layers need not import the package's public names."""

__version__ = "0.3.0"
