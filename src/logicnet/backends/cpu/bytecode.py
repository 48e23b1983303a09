"""The format of the one array of integers in which the CPU kernel reads a circuit.

The array starts with the counts named below, then has each output's size, each state's first weight, and the step
and final programs. A program has its counts, its runs as (terms of a node, nodes, rescaled), its outputs' slots, and
its words. A term's words are its operands' slots, and then ~(the node's slot), so they read in either direction.
"""

LANES = 16  # rows that the kernel walks at a time
VALUE, GRADIENT, MARGINALS, MODE, SAMPLE = range(5)  # its queries
OUTPUTS, WIDTH, EXTRAS, STATES, FIRST_EXTRA, STEP, FINAL, CIRCUIT_HEADER = range(8)
RUNS, SLOTS, SHARES, WORDS, END, PROGRAM_HEADER = range(6)
