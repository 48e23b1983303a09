"""The Numba kernel, and the bytecode that it reads."""
