"""Rules as a feasible set: the nearest outputs that obey them, and searches over inputs."""
