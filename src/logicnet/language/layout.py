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
        """How many logit columns it has."""
        return len(self.values) or 1


class Layout:
    """The declarations, with arrays spread row-major into single outputs and single givens.

    Attributes:
        declared: The declarations by name.
        first: Each name's first position in `outputs`, or for a given in `givens`.
        outputs: One for each column of an assignment.
        givens: The name of each single given, whose position here is its slot.
        width: The number of logit columns.
        sequence: Whether the outputs have a time axis.
        sizes: How many values each output can take.
        single_class: Whether the one output is a class. Assignments then drop their last axis, as `cross_entropy`
            expects.

    >>> layout = Layout((Declaration("label", "x", (2,)), Declaration("class", "size", values=("small", "large"))))
    >>> layout.columns
    ['x[0]', 'x[1]', 'size=small', 'size=large']
    """

    def __init__(self, declarations: tuple[Declaration, ...]) -> None:
        self.declared: dict[str, Declaration] = {}
        self.first: dict[str, int] = {}
        self.outputs: list[Output] = []
        self.givens: list[str] = []
        self.width = 0
        for declaration in declarations:
            self._check(declaration)
            self._add(declaration)
        if not self.outputs:
            raise RuleError('The rules declare no output. Start with a line such as "label bird, animal".')
        first = self.of_kind("label", "class", "number")[0]
        self.sequence = first.sequence
        for other in declarations:
            for_the_row = other.kind in ("given", "link") and not other.sequence
            if other.sequence != self.sequence and not for_the_row:
                message = f'of "{first.name}" and "{other.name}", only one is a sequence. '
                raise error_at(other.line, other.column, message + "Outputs are all [*] or none is.")
        self.sizes = array("q", [output.size for output in self.outputs])
        self.single_class = len(self.outputs) == 1 and self.outputs[0].kind == "class"

    def _check(self, new: Declaration) -> None:
        if new.name in self.declared:
            raise error_at(new.line, new.column, f'"{new.name}" is declared twice.')
        if new.values:
            value, count = Counter(map(str, new.values)).most_common(1)[0]
            if count > 1:
                raise error_at(new.line, new.column, f'"{new.name}" lists the value "{value}" twice.')
        if self.width + len(self.givens) + prod(new.shape) * (len(new.values) or 1) > MAX_COLUMNS:
            raise error_at(new.line, new.column, f'"{new.name}" goes past the limit of {MAX_COLUMNS:,} columns.')
        if new.kind == "link" and new.shape:
            raise error_at(new.line, new.column, "a link cannot be an array.")

    def _add(self, new: Declaration) -> None:
        self.declared[new.name] = new
        names = [new.name]
        if new.shape:
            names = [f"{new.name}[{','.join(map(str, index))}]" for index in product(*map(range, new.shape))]
        if new.kind == "given":
            self.first[new.name] = len(self.givens)
            self.givens += names
        elif new.kind != "link":
            self.first[new.name] = len(self.outputs)
            for name in names:
                self.outputs.append(Output(name, new.kind, new.values, self.width))
                self.width += self.outputs[-1].width

    def of_kind(self, *kinds: str) -> list[Declaration]:
        """The declarations of these kinds, such as "label", in order."""
        return [declaration for declaration in self.declared.values() if declaration.kind in kinds]

    @property
    def columns(self) -> list[str]:
        """The names of the logit columns: "bird", "edge[3]", "size=small"."""
        names = []
        for output in self.outputs:
            if output.values:
                names += [f"{output.name}={value}" for value in output.values]
            else:
                names.append(output.name)
        return names
