"""Which fuzzy logic a caller asks for."""

from collections.abc import Mapping
from typing import NamedTuple

from logicnet.errors import RuleError, did_you_mean, listing

FAMILIES = ("lukasiewicz", "godel", "product")
_SPELLINGS = {"łukasiewicz": "lukasiewicz", "gödel": "godel", "goedel": "godel"}
# The further names that each operator accepts, with the family that each stands for.
_OPERATORS = {
    "and": {"min": "godel"},
    "or": {"max": "godel"},
    "implies": {"reichenbach": "product", "kleene_dienes": "kleene_dienes", "goguen": "goguen"},
}


class Logic(NamedTuple):
    """The family of each operator. With `log`, a grounding costs -log truth in place of 1 - truth."""

    conjunction: str = "lukasiewicz"
    disjunction: str = "lukasiewicz"
    implication: str = "lukasiewicz"
    log: bool = False

    @classmethod
    def of(cls, logic: object) -> "Logic":
        """From a name, or a dict with some of the keys "and", "or" and "implies".

        >>> Logic.of({"and": "min"})
        Logic(conjunction='godel', disjunction='lukasiewicz', implication='lukasiewicz', log=False)
        """
        if not isinstance(logic, Mapping):
            family = _family(logic, {"log_product": "log_product"}, "logic")
            if family == "log_product":
                return cls("product", "product", "product", log=True)
            return cls(family, family, family)
        if unknown := [key for key in logic if key not in _OPERATORS]:
            hint = None if isinstance(logic[unknown[0]], str) else "Pass the givens by keyword: given=..."
            raise RuleError(f'logic has the key "{unknown[0]}". Its keys are {listing(_OPERATORS)}.', hint=hint)
        conjunction, disjunction, implication = (
            _family(logic.get(key, "lukasiewicz"), names, f'logic["{key}"]') for key, names in _OPERATORS.items()
        )
        return cls(conjunction, disjunction, implication)


def _family(name: object, more: dict[str, str], what: str) -> str:
    choices = {family: family for family in FAMILIES} | more
    folded = str(name).casefold()
    folded = _SPELLINGS.get(folded, folded)
    if folded not in choices:
        raise RuleError(f"{what} should be one of {listing(choices)}; got {name!r}.{did_you_mean(folded, choices)}")
    return choices[folded]
