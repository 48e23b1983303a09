"""Pictures of learned formulas and of checked requirements."""
