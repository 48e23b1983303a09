"""The teacher for rules past the budget and for linked rows: exact where that is cheap, and otherwise sampled.

Rules become automata (`factor_builder`), which `template` lays over a group of rows as a `FactorGraph`. Its `plan`
sums out what it can by `elimination`. The `estimator` sweeps the rest as a `lattice`, guided by `lookahead`, and
`pooling` gives the error. `factor_batch`, `derivatives` and `teacher` connect all that to tensors.
"""
