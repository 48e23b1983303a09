"""A network's distribution reweighted by the rules: exact, approximate, geometric and amortised."""
