"""A linear-chain conditional random field whose tags obey sequence rules."""
