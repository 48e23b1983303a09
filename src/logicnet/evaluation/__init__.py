"""The truth of rules at fixed outputs. It shares nothing with the compiler, so each tests the other."""
