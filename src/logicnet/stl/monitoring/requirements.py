"""Files of named requirements, in this package's form or as RTAMT's specifications."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from logicnet.errors import RuleError
from logicnet.stl.ast import AHEAD, ATOMS, SECONDS, UNIT_SPELLINGS, Duration, FormulaTree
from logicnet.stl.formula import Formula
from logicnet.stl.parser import FormulaReader, as_formula, blanked, check_text, parse, parse_tree

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_TYPE = r"(?:float|int|long|real|bool|complex)"
_STRING = r""""(?:[^"\\\n]|\\.)*"|(?<!\w)'[^'\n]*'"""
_COMMENT = re.compile(rf"{_STRING}|(?P<comment>(?:#|//)[^\n]*|/\*[\s\S]*?\*/)")
_PIECE = re.compile(rf"(?:{_STRING}|[^;\n])+")
_LABEL = re.compile(r"""\s*(?:"(?P<quoted>[^"]+)"|(?P<plain>[^\s:()\[\]{}<>="][^:()\[\]{}<>="]*))\s*:""")
_DEFINITION = re.compile(rf"\s*(?P<keyword>let\s+|const\s+(?:{_TYPE}\s+)?)?(?P<name>{_NAME})\s*=(?![=>])")
_DECLARATION = re.compile(
    rf"\s*(?:specification\s+{_NAME}|from\s+{_NAME}\s+import\s+(?P<imported>{_NAME})|@\s*topic\s*\([^)]*\)"
    rf"|(?:(?P<role>input|output)\s+{_NAME}|{_TYPE})\s+(?P<variable>{_NAME})(?:\s*=\s*[-+.\de]+(?=\s|$))?)"
)
_TYPED_CONSTANT = re.compile(rf"\s*const\s+{_TYPE}\s+{_NAME}\s*=\s*[-+.\d_eE]+(?=\s+[^\W\d])")
_DURATION = re.compile(rf"\s*(\d+\.?\d*|\.\d+)\s*({'|'.join([*SECONDS, *UNIT_SPELLINGS])})\s*")
_INFIX = r"and|or|xor|implies|iff|until|unless|weak_until|since"
_PREFIX = r"not|always|eventually|historically|once|s_next|s_prev|next|prev|rise|fall"
_UNFINISHED = re.compile(rf"(?:[-+*/<>=&|,:!~\]∧∨→⇒↔⇔¬□◇≤≥≠]|\b(?i:{_INFIX}|{_PREFIX}))$")
_CONTINUES = re.compile(rf"\s*(?:[-+*/<>=&|\[∧∨→⇒↔⇔≤≥≠]|!=|(?i:{_INFIX})\b(?!\{{)|[UWS]\s*[\[(])")


@dataclass(frozen=True)
class Requirement:
    """A named formula that a log has to satisfy.

    Attributes:
        name: How reports call it.
        formula: As it was written.
        rtamt: Whether it has RTAMT's meaning: switches have margins, and a log with no clock has a sample a second.
    """

    name: str
    formula: Formula
    rtamt: bool = False

    @property
    def checked(self) -> Formula:
        """What has to hold at the first sample. A formula that never looks ahead, like `x < 5`, has to hold always."""
        if _looks_ahead(self.formula):
            return self.formula
        return Formula("always", (self.formula,))


@dataclass
class _Statement:
    """Text from `line` and `column` on, both counted from 0, with the comment on the line above it."""

    line: int
    column: int
    text: str
    title: str

    def from_position(self, position: int) -> str:
        """The text from a position on, behind blanks that put it where it stands in the file."""
        return "\n" * self.line + " " * self.column + blanked(self.text[:position]) + self.text[position:]


def parse_requirements(text: str) -> list[Requirement]:
    """Read requirements: `name: formula` on each line, among definitions such as `let limit = 95`.

    A text with no `name:` and with one of RTAMT's declarations is read as RTAMT reads it.

    >>> [(r.name, str(r.formula)) for r in parse_requirements("let top = 95\\ncool: always(temp < top)")]
    [('cool', 'always(temp < 95)')]
    """
    check_text(text)
    statements = list(_statements(text))
    has_labels = any(_LABEL.match(statement.text) for statement in statements)
    is_typed = any(_DECLARATION.match(s.text) or re.match(rf"\s*const\s+{_TYPE}\s", s.text) for s in statements)
    if len(statements) == 1 and not has_labels and not is_typed:
        # Alone, "gear = 2" is a comparison and no definition.
        (only,) = statements
        found = [Requirement(only.title or "formula", parse(only.from_position(0)))]
    else:
        found = _FileReader(rtamt=is_typed and not has_labels, has_labels=has_labels).read(statements)
    if not found:
        raise RuleError("line 1, column 1: there is no requirement. Write one as `name: formula`.")
    for requirement in found:
        if not requirement.rtamt:
            _refuse_two_meanings(requirement)
    return found


class _FileReader:
    """Goes through a file's statements in order. A definition serves those after it."""

    def __init__(self, rtamt: bool, has_labels: bool) -> None:
        self.formulas = FormulaReader(rtamt)
        self.rtamt = rtamt
        self.has_labels = has_labels
        self.found: dict[str, Formula] = {}
        self.assigned: list[str] = []  # names that were defined with no keyword, as RTAMT names its assertions
        self.outputs: set[str] = set()
        self.types: list[str] = []

    def read(self, statements: list[_Statement]) -> list[Requirement]:
        for statement in statements:
            self._read_statement(statement)
        found = {}
        for name in self.assigned:
            if self._is_requirement(name):
                value = self.formulas.definitions[name]
                assert not isinstance(value, Duration)
                found[name] = as_formula(value)
        return [Requirement(name, formula, self.rtamt) for name, formula in (found | self.found).items()]

    def _is_requirement(self, name: str) -> bool:
        """Whether an assignment is to be checked. RTAMT's result is the last one; other outputs are not dropped."""
        is_formula = isinstance(self.formulas.definitions[name], Formula)
        if name in self.formulas.used or self.has_labels:
            return False
        if not self.rtamt:
            return is_formula
        is_last = name == self.assigned[-1] and not self.found
        return is_last or (is_formula and name in self.outputs)

    def _read_statement(self, statement: _Statement) -> None:
        label = _LABEL.match(statement.text)
        if label:
            name = label["quoted"] or label["plain"].strip()
            if name in self.found:
                raise RuleError(f'line {statement.line + 1}, column 1: two requirements are called "{name}".')
            self.found[name] = self.formulas.formula(parse_tree(statement.from_position(label.end())))
            return
        position = self._after_declarations(statement)
        if not statement.text[position:].strip():
            return
        definition = _DEFINITION.match(statement.text, position)
        if definition:
            self._define(definition, statement, len(statement.text))
            return
        name = statement.title
        if not name or name in self.found:
            name = f"line {statement.line + 1}"
        while name in self.found:
            name += "'"
        self.found[name] = self.formulas.formula(parse_tree(statement.from_position(position)))

    def _after_declarations(self, statement: _Statement) -> int:
        """RTAMT needs no line break between declarations."""
        position = 0
        while True:
            constant = _TYPED_CONSTANT.match(statement.text, position)
            match = constant or _DECLARATION.match(statement.text, position)
            if match is None and self.types:
                match = re.compile(rf"\s*(?:{'|'.join(self.types)})\s+{_NAME}").match(statement.text, position)
            if match is None:
                return position
            fields = match.groupdict()
            definition = _DEFINITION.match(statement.text, position)
            if constant and definition:
                self._define(definition, statement, constant.end())
            if fields.get("imported"):
                self.types.append(re.escape(fields["imported"]))
            if fields.get("role") == "output":
                self.outputs.add(fields["variable"])
            position = match.end()

    def _define(self, definition: re.Match[str], statement: _Statement, end: int) -> None:
        name = definition["name"]
        if name in self.formulas.definitions:
            raise RuleError(f'line {statement.line + 1}, column 1: "{name}" is defined twice.')
        body = _Statement(statement.line, statement.column, statement.text[:end], "").from_position(definition.end())
        duration = _DURATION.fullmatch(body)
        if duration:
            self.formulas.definitions[name] = Duration(float(duration[1]), UNIT_SPELLINGS.get(duration[2], duration[2]))
            return
        self.formulas.define(name, parse_tree(body))
        if not definition["keyword"]:
            self.assigned.append(name)


def _statements(text: str) -> Iterator[_Statement]:
    """A statement ends with ";" or with its line, unless a bracket is open or an operator joins the next line."""
    text = text.replace("\ufeff", " ")
    written = text.split("\n")
    code = _COMMENT.sub(lambda match: blanked(match[0]) if match["comment"] else match[0], text).split("\n")
    current: _Statement | None = None
    open_brackets = 0
    last_line = 0
    ending = ""
    for number, line in enumerate(code):
        for piece in _PIECE.finditer(line):
            if not piece[0].strip():
                continue
            is_joined = open_brackets > 0 or _UNFINISHED.search(ending) or _CONTINUES.match(piece[0])
            is_new = _LABEL.match(piece[0]) and not open_brackets or number == last_line or ending == ";"
            if current and is_joined and not is_new:
                current.text += "\n" * (number - last_line) + " " * piece.start() + piece[0]
            else:
                if current:
                    yield current
                has_title = number > 0 and not code[number - 1].strip()
                title = written[number - 1].strip(" \t\r#/*") if has_title else ""
                current = _Statement(number, piece.start(), piece[0], title)
                open_brackets = 0
            bare = re.sub(_STRING, "x", piece[0])
            open_brackets += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
            ending = ";" if line[piece.end() :].startswith(";") else bare.rstrip()[-20:]
            last_line = number
    if current:
        yield current


def _looks_ahead(formula: FormulaTree) -> bool:
    return any(part.op in AHEAD for part in formula.walk())


def _only_at_the_start(formula: FormulaTree) -> Iterator[FormulaTree]:
    """The comparisons that are under no operator that looks ahead."""
    if formula.op in ATOMS:
        yield formula
    elif formula.op not in AHEAD:
        for operand in formula.operands:
            yield from _only_at_the_start(operand)


def _refuse_two_meanings(requirement: Requirement) -> None:
    """Alone, `x < 5` has to hold always. Beside `eventually ack`, it would be read at the first sample only."""
    part = next(_only_at_the_start(requirement.formula), None)
    if part is not None and _looks_ahead(requirement.formula):
        raise RuleError(
            f'"{requirement.name}": it is not clear when "{part}" applies, since other parts look ahead.',
            hint="For every time, put always(...) around it or around the whole formula. "
            "For the first sample only, put always[0,0](...).",
            rules=[requirement.name],
        )
