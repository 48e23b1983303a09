"""The teacher for hidden outputs, and for row outputs beside sequences.

The compiler, the back ends and the solvers know neither. So the rules are *expanded* to ones in which every output has
a logit, and in a sequence a value at every position. A hidden output gets even odds. A row output has its logits at
the first unmasked position, and where a rule reads it later on, it is carried along by a hard rule.
"""
