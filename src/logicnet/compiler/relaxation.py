"""Which few rules to leave out so that the others compile exactly."""

from collections import defaultdict

from logicnet.compiler.compile import Compiled


def rules_to_drop(compiled: Compiled, width: int) -> set[int]:
    """Rules whose removal leaves each oversized part with no cut of more than about `width` variables.

    This is bucket elimination on scopes alone. Where a variable's bucket would grow too wide, the variable is cut
    loose from some of it, by dropping the rules that tie it there, and the fewest go first.
    """
    dropped: set[int] = set()
    for part in compiled.oversized:
        place, scope = part.order.place, compiled.lowering.store.scope
        # Each entry maps its variables to the rules through which they got there.
        buckets: dict[int, list[dict[int, set[int]]]] = defaultdict(list)
        for rule, constraint in part.constraints:
            buckets[max(scope[constraint], key=place.__getitem__)].append({v: {rule} for v in scope[constraint]})
        for variable in sorted(part.variables, key=place.__getitem__, reverse=True):
            merged: dict[int, set[int]] = {}
            entries = sorted(buckets.pop(variable, []), key=lambda entry: -len(entry[variable] - dropped))
            passed = [merged]
            for entry in entries:
                ties = entry.pop(variable) - dropped
                entry = {other: rules for other, rules in entry.items() if not rules <= dropped}
                if not ties or (merged and len(merged.keys() | entry.keys()) > width):
                    dropped |= ties
                    passed.append(entry)
                else:
                    merged.update({other: merged.get(other, set()) | rules for other, rules in entry.items()})
            for entry in filter(None, passed):
                buckets[max(entry, key=place.__getitem__)].append(entry)
    return dropped
