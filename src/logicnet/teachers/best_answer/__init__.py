"""The most probable valid output with no circuit: by minimum cut, by assignment, or by integer programming."""
