"""Where each declared name lies among the logit columns, the assignment columns and the givens."""

from array import array
from collections import Counter
from dataclasses import dataclass
from itertools import product
from math import prod

from logicnet.errors import RuleError
from logicnet.language.ast import Declaration, Value
from logicnet.language.lark_utils import error_at
from logicnet.language.parser import MAX_COLUMNS


@dataclass(frozen=True, slots=True)
class Output:
    """One label, class or number: one column of an assignment. `column` is its first logit column."""

    name: str
    kind: str
    values: tuple[Value, ...]
    column: int

    @property
    def size(self) -> int:
        """How many values it can take; 0 for a number."""
        return 2 if self.kind == "label" else len(self.values)

    @property
    def width(self) -> int:
        return len(self.values) or 1


class Layout:
    """The declarations, with arrays spread row-major into single outputs and single givens."""

    def __init__(self, declarations: tuple[Declaration, ...]) -> None:
        self.declared: dict[str, Declaration] = {}
        self.first: dict[str, int] = {}  # a name's first position in `outputs` or in `givens`
        self.outputs: list[Output] = []
        self.givens: list[str] = []
        self.width = 0
        for declaration in declarations:
            self._add(declaration)
        if not self.outputs:
            raise RuleError('The rules declare no output. Start with a line such as "label bird, animal".')
        outputs = self.of_kind("label", "class", "number")
        self.sequence = outputs[0].sequence
        for other in declarations:
            if other.sequence != self.sequence and (other.sequence or other.kind not in ("given", "link")):
                message = f'of "{outputs[0].name}" and "{other.name}", only one is a sequence. '
                message += "Outputs are all [*] or none is."
                raise error_at(other.line, other.column, message)
        self.sizes = array("q", [output.size for output in self.outputs])
        # With a single class output, assignments drop their last axis, as cross_entropy expects.
        self.single_class = len(self.outputs) == 1 and self.outputs[0].kind == "class"

    def _add(self, new: Declaration) -> None:
        if new.name in self.declared:
            raise error_at(new.line, new.column, f'"{new.name}" is declared twice.')
        if twice := [value for value, count in Counter(map(str, new.values)).items() if count > 1]:
            raise error_at(new.line, new.column, f'"{new.name}" lists the value "{twice[0]}" twice.')
        if self.width + len(self.givens) + prod(new.shape) * (len(new.values) or 1) > MAX_COLUMNS:
            raise error_at(new.line, new.column, f'"{new.name}" goes past the limit of {MAX_COLUMNS:,} columns.')
        self.declared[new.name] = new
        if new.kind == "link":
            if new.shape:
                raise error_at(new.line, new.column, "a link cannot be an array.")
            return
        self.first[new.name] = len(self.givens if new.kind == "given" else self.outputs)
        for index in product(*map(range, new.shape)):
            name = f"{new.name}[{','.join(map(str, index))}]" if index else new.name
            if new.kind == "given":
                self.givens.append(name)
            else:
                self.outputs.append(Output(name, new.kind, new.values, self.width))
                self.width += self.outputs[-1].width

    def of_kind(self, *kinds: str) -> list[Declaration]:
        return [declaration for declaration in self.declared.values() if declaration.kind in kinds]

    @property
    def columns(self) -> list[str]:
        """The names of the logit columns: "bird", "edge[3]", "size=small"."""
        return [o.name if v is None else f"{o.name}={v}" for o in self.outputs for v in o.values or (None,)]
