"""Questions about the rules themselves, put to a SAT solver."""
