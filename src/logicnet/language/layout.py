"""Where each declared name lies among the logit columns, the assignment columns and the givens."""

from array import array
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from logicnet.errors import RuleError
from logicnet.language.ast import Declaration, Value
from logicnet.language.declaration_reader import MAX_COLUMNS
from logicnet.language.derived import Derived, missing_of
from logicnet.language.lark_utils import error_at


@dataclass(frozen=True, slots=True)
class Output:
    """One label, class or number: one column of an assignment. `column` is its first logit column."""

    name: str
    kind: str
    values: tuple[Value, ...]
    column: int
    sequence: bool = False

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
        outputs: One for each column of an assignment, and then the hidden ones. Rules about givens alone have none.
        givens: The name of each single given, whose position here is its slot. The derived ones come last.
        derived: The givens that are worked out from declared ones, by name. The grounder adds those that rules ask for.
        width: The number of logit columns.
        sequence: Whether some output has a time axis, or with no outputs some given.
        mixed: Whether some outputs have one and others do not.
        visible: This layout without its hidden outputs, which is what a caller sees. Itself if there are none.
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
        self.derived: dict[str, Derived] = {}
        self.width = 0
        self.visible = self
        for declaration in declarations:
            if not declaration.hidden:
                self._add(declaration)
        if not declarations:
            raise RuleError('The rules declare no output. Start with a line such as "label bird, animal".')
        self._summarise()
        for declaration in declarations:
            if declaration.sequence and not self.sequence:
                message = f'"{declaration.name}" is a sequence, so some output that is not hidden must be one too.'
                raise error_at(declaration.line, declaration.column, message)
            if declaration.optional:
                self.derive(missing_of(declaration.name))
        if hidden := [declaration for declaration in declarations if declaration.hidden]:
            self._add_hidden(hidden)

    def _add_hidden(self, hidden: list[Declaration]) -> None:
        if not self.outputs:
            raise error_at(hidden[0].line, hidden[0].column, "every output is hidden. Declare one that has a logit.")
        self.visible = copy(self)  # it shares the givens, to which the grounder may yet add
        self.visible.visible = self.visible
        self.declared = dict(self.declared)
        self.first = dict(self.first)
        self.outputs = list(self.outputs)
        for declaration in hidden:
            self._add(declaration)
        self._summarise()

    def _summarise(self) -> None:
        axes = {output.sequence for output in self.outputs}
        self.mixed = len(axes) > 1
        self.sequence = any(axes or (declaration.sequence for declaration in self.declared.values()))
        self.sizes = array("q", [output.size for output in self.outputs])
        self.single_class = len(self.outputs) == 1 and self.outputs[0].kind == "class"

    def _check(self, new: Declaration) -> None:
        if new.name in self.first or new.name in self.declared:
            raise error_at(new.line, new.column, f'"{new.name}" is declared twice.')
        if not new.values and (new.kind == "class" or new.type == "category"):
            example = replace(new, values=("small", "large"))
            what = "class" if new.kind == "class" else "category"
            message = f'a {what} lists its values, as in "{example}". Only a fit on a table can find them for itself.'
            raise error_at(new.line, new.column, message)
        if new.values:
            value, count = Counter(map(str, new.values)).most_common(1)[0]
            if count > 1:
                raise error_at(new.line, new.column, f'"{new.name}" lists the value "{value}" twice.')
        columns = len(new.values) if new.kind == "class" else 1
        if self.width + len(self.givens) + prod(new.shape) * columns > MAX_COLUMNS:
            raise error_at(new.line, new.column, f'"{new.name}" goes past the limit of {MAX_COLUMNS:,} columns.')
        if new.kind == "link" and new.shape:
            raise error_at(new.line, new.column, "a link cannot be an array.")

    def _add(self, new: Declaration) -> None:
        self._check(new)
        self.declared[new.name] = new
        names = _single_names(new)
        if new.kind == "given":
            self.first[new.name] = len(self.givens)
            self.givens += names
        elif new.kind != "link":
            self.first[new.name] = len(self.outputs)
            for name in names:
                self.outputs.append(Output(name, new.kind, new.values, self.width, new.sequence))
                self.width += self.outputs[-1].width

    def derive(self, derived: Derived) -> Declaration:
        """Give a derived given its slots, unless it has them. It is shaped like its sources."""
        source = self.declared[derived.sources[0]]
        new = Declaration("given", derived.name, source.shape, source.sequence, line=source.line, column=source.column)
        if derived.name not in self.derived:
            self._check(new)
            self.derived[derived.name] = derived
            self.first[derived.name] = len(self.givens)
            self.givens += _single_names(new)
            self.visible.first[derived.name] = self.first[derived.name]
        return new

    def expanded(self, more: Sequence[Declaration] = ()) -> "Layout":
        """The same outputs and then `more`, with none hidden, and in a sequence all with a time axis."""
        layout = copy(self)
        layout.visible = layout
        layout.declared = dict(self.declared)
        layout.first = dict(self.first)
        layout.outputs = list(self.outputs)
        for declaration in more:
            layout._add(declaration)
        layout.outputs = [replace(output, sequence=self.sequence) for output in layout.outputs]
        layout._summarise()
        return layout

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


def _single_names(declaration: Declaration) -> list[str]:
    if not declaration.shape:
        return [declaration.name]
    return [f"{declaration.name}[{','.join(map(str, index))}]" for index in product(*map(range, declaration.shape))]
