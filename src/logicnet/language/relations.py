"""The operands of the global constraints: tuples and tables, `all_different`, `matches` on a sequence, and `path`.

`GlobalConstraints` makes their nodes. A *cell* is a constant in a table: a word, a number or a date.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import partial
from math import prod

from logicnet.errors import RuleError, listing
from logicnet.language import ast, dates, ir
from logicnet.language.ast import Expr, RuleTable, Value
from logicnet.language.global_constraints import GlobalConstraints, Rows, grid_edges
from logicnet.language.ir import FALSE, HERE, Const, Exact, Node
from logicnet.language.node_store import exact
from logicnet.language.operations import Operations
from logicnet.language.quantifiers import ExpressionGrounder, Quantifiers
from logicnet.language.scope import (
    BareWord,
    Bindings,
    ClassRef,
    Dated,
    EachStep,
    Item,
    Meaning,
    Misuse,
    Tupled,
    WordGiven,
    is_word,
    mentioned_names,
    not_a_value,
    spelling,
    whole_number,
)

RELATIONS = ("all_different", "path", "grid", "table")
MANY_ROWS = 64  # from which the givens of a tuple are looked up together, and not compared with each cell
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})(\.[0-9]{0,99})?([eE][-+]?[0-9]{1,2})?")
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class RelationGrounder:
    """Each method takes the expression that it serves, to name it in an error."""

    def __init__(
        self,
        grounder: ExpressionGrounder,
        operations: Operations,
        quantifiers: Quantifiers,
        tables: Sequence[RuleTable],
    ) -> None:
        self.grounder = grounder
        self.operations = operations
        self.quantifiers = quantifiers
        self.layout = operations.layout
        self.nodes = operations.nodes
        self.names = operations.names
        self.typed = operations.typed
        self.constraints = GlobalConstraints(operations.arithmetic)
        self._tables = {table.name: table for table in tables}
        self._table_members: dict[str, list[Item]] = {}
        # What was worked out for a domain with no variable in it. Holding the domain keeps its id from being reused.
        self._fixed: dict[tuple[int, tuple[Hashable, ...]], tuple[Expr, frozenset[str], Rows]] = {}

    def call(self, function: str, expr: ast.CallExpr, bindings: Bindings) -> Meaning:
        """One of `RELATIONS`."""
        if function == "all_different":
            return self._all_different(expr, bindings)
        if function == "path":
            return self._path(expr, bindings)
        if function == "table":
            return self._members_of(self._table(expr))
        sizes = [whole_number(item) for item in self.grounder.items(expr.operands, bindings)]
        if len(sizes) != 2 or sizes[0] is None or sizes[1] is None:
            raise Misuse(expr, 'grid takes its numbers of rows and columns, as in "grid(4, 4)".')
        edges = grid_edges(sizes[0], sizes[1])
        self.nodes.spend(len(edges))
        return [Tupled(tuple(map(self.nodes.const, edge))) for edge in edges]

    def matches(self, expr: ast.CallExpr, bindings: Bindings) -> Node | None:
        """`matches` on a whole sequence of outputs; None if its first operand is something else."""
        output = self._whole_sequence(expr.operands[0], bindings) if expr.operands else None
        if output is None:
            return None
        patterns = [word for part in expr.operands[1:] for word in self.grounder.members(part, bindings)]
        if len(patterns) != 1 or (pattern := spelling(patterns[0])) is None:
            raise Misuse(expr, 'matches takes a sequence and a pattern in quotes, as in matches(tag, "O* B I* O*").')
        try:
            return self.constraints.matches(output, pattern)
        except RuleError as error:
            raise Misuse(expr.operands[1], str(error)) from None

    def _whole_sequence(self, expr: Expr, bindings: Bindings) -> int | None:
        """The output, if `expr` names one class or label with no position in it."""
        item = self.grounder.operand(expr, bindings) if isinstance(expr, ast.NameExpr) and not expr.indices else None
        declaration = self.layout.declared.get(item.expr.name) if isinstance(item, BareWord) else None
        if declaration is None or declaration.kind not in ("class", "label"):
            return None
        if not declaration.sequence or prod(declaration.shape) > 1:
            return None
        return self.layout.first[declaration.name]

    def _all_different(self, expr: ast.CallExpr, bindings: Bindings) -> Node:
        def at_each_step(item: Item, body: Expr) -> EachStep:
            if isinstance(item, ClassRef) and item.output is not None:
                return EachStep(self.nodes.make(ir.ClassValue, item.output, item.place))
            return self.operations.at_each_step(item, body)

        def same(left: Item, right: Item) -> Node:
            return self.operations.compare("=", left, right, ast.SetExpr((expr,), line=expr.line), bindings)

        items: list[Item] = []
        for operand in expr.operands:
            output = self._whole_sequence(operand, bindings)
            if output is not None and self.layout.outputs[output].kind == "class":
                items.append(EachStep(self.nodes.make(ir.ClassValue, output, HERE)))
            elif isinstance(operand, ast.GeneratorExpr):
                items += self.quantifiers.generate(operand, bindings, at_each_step)
            else:
                items += self.grounder.items([operand], bindings)
        return self.constraints.all_different(items, same)

    def _path(self, expr: ast.CallExpr, bindings: Bindings) -> Node:
        if len(expr.operands) not in (3, 4):
            example = "path(edge, {(0, 1), (1, 2), (0, 2)}, 0, 2)"
            raise Misuse(expr, f'path takes the edges, their graph and the two ends, as in "{example}".')
        chosen, graph, *ends = expr.operands
        edges = self._truths(chosen, bindings)
        pairs = self._rows(graph, [None, None], bindings)
        if pairs is None:
            raise Misuse(graph, "the graph of a path is a fixed list of pairs of names or numbers.")
        if len(ends) == 1:
            return self.constraints.path_between_marks(edges, pairs, self._truths(ends[0], bindings))

        def is_node(end: Item, cell: Hashable) -> Node:
            values = end.declaration.values if isinstance(end, ClassRef | WordGiven) else ()
            if values and str(cell) not in self.operations.arithmetic.class_values(values).positions:
                return FALSE
            return self._equals(end, cell, graph, bindings)

        start, end = (self._end(self.grounder.operand(part, bindings), part) for part in ends)
        return self.constraints.path(edges, pairs, start, end, is_node)

    def _end(self, item: Meaning, expr: Expr) -> Item:
        if isinstance(item, BareWord) and item.expr.name not in self.layout.declared:
            return item  # the name of a node
        return self._subject(item, expr)

    def _truths(self, expr: Expr, bindings: Bindings) -> list[Node]:
        return [self.operations.as_truth(item, expr) for item in self.grounder.items([expr], bindings)]

    # Tables.

    def among(self, subject: Meaning, expr: ast.InExpr, bindings: Bindings) -> Node:
        """`(a, b) in domain`, or `a in table(...)`."""
        written = subject.items if isinstance(subject, Tupled) else [subject]
        items = [self._subject(item, expr.subject) for item in written]
        if is_table(expr.domain):
            assert isinstance(expr.domain, ast.CallExpr)
            table = self._table(expr.domain)
            try:
                return self._in_rows(items, self._columns(table, items, expr, bindings), expr.domain, bindings)
            except _BadTableCell as fault:
                row = next(number for number, cells in enumerate(table.rows, 1) if fault.cell in cells)
                raise Misuse(expr.domain, f'in row {row} of "{table.name}", {fault}') from None
        rows = self._rows(expr.domain, items, bindings)
        if rows is not None:
            return self._in_rows(items, rows, expr.domain, bindings)
        members = self.grounder.members(expr.domain, bindings)
        return self.nodes.disjoin([self.operations.compare("=", subject, each, expr, bindings) for each in members])

    def _subject(self, item: Meaning, expr: Expr) -> Item:
        if not isinstance(item, BareWord) or not is_word(item, expr, self.layout):
            item = self.names.resolved(item)
        if isinstance(item, list | EachStep | Tupled):
            raise Misuse(expr, f'"{expr}" stands for several things where one is needed. Give an index.')
        return item

    def _table(self, expr: ast.CallExpr) -> RuleTable:
        name = table_name(expr)
        if name not in self._tables:
            advice = "Saved rules read no file. Load the rules with Rules.load, and use the text that they print."
            raise Misuse(expr, f'the cells of the table "{name}" are not part of these rules. {advice}')
        return self._tables[name]

    def _members_of(self, table: RuleTable) -> list[Item]:
        """The rows as tuples, or the cells of a single column."""

        def item(cell: str) -> Item:
            number = _as_number(cell)
            return BareWord(ast.NameExpr(cell, quoted=True)) if number is None else self.nodes.const(number)

        if table.name not in self._table_members:
            self.nodes.spend(len(table.rows))
            items = {cell: item(cell) for cell in {cell for row in table.rows for cell in row}}
            rows = [tuple(map(items.__getitem__, row)) for row in table.rows]
            self._table_members[table.name] = [Tupled(row) if len(row) > 1 else row[0] for row in rows]
        return self._table_members[table.name]

    def _columns(self, table: RuleTable, items: list[Item], expr: ast.InExpr, bindings: Bindings) -> Rows:
        """The table's columns for these items: by name if it has all their names, and otherwise in order."""
        parts = expr.subject.items if isinstance(expr.subject, ast.TupleExpr) else (expr.subject,)
        header = [name.casefold() for name in table.header]
        wanted = [(part.name if isinstance(part, ast.NameExpr) else "").casefold() for part in parts]
        if len(set(wanted)) == len(items) and "" not in wanted and set(wanted) <= set(header):
            order = tuple(map(header.index, wanted))
        elif len(header) != len(items) or any(
            name and name in header and header[at] != name for at, name in enumerate(wanted)
        ):
            raise Misuse(
                expr.domain,
                f'"{table.name}" has the columns {listing(table.header)}. For "{expr.subject}" it needs a column of '
                f"each name, or else just {len(items)} in the same order.",
            )
        elif self._reads_as_values(table.header, items):
            advice = f"Start it with a line that names its columns, such as {','.join(map(str, parts))}."
            raise Misuse(expr.domain, f'the first line of "{table.name}" holds values. {advice}')
        else:
            order = tuple(range(len(items)))
        if order == tuple(range(len(header))):
            return table.rows
        key = (id(table), order)
        if key not in self._fixed:
            self._fixed[key] = expr, frozenset(), [tuple([row[at] for at in order]) for row in table.rows]
        return self._fixed[key][2]

    def _reads_as_values(self, header: Sequence[str], items: list[Item]) -> bool:
        """Whether a header could be a row, which would then be lost."""
        signs = []
        for cell, item in zip(header, items, strict=True):
            if isinstance(item, ClassRef | WordGiven) and item.declaration.values:
                signs.append(self._is_value(cell, item))
            elif isinstance(item, ir.Node):
                signs.append(_as_number(cell) is not None)
        return bool(signs) and all(signs)

    def _is_value(self, word: str, item: Item | None) -> bool:
        if not isinstance(item, ClassRef | WordGiven):
            return False
        return word in self.operations.arithmetic.class_values(item.declaration.values).positions

    def _rows(self, domain: Expr, items: Sequence[Item | None], bindings: Bindings) -> Rows | None:
        """The cells of a set of tuples, or None unless all are constants. They will be compared with `items`."""
        kinds = tuple(item.declaration.name if isinstance(item, ClassRef | WordGiven) else None for item in items)
        known = self._fixed.get((id(domain), kinds))
        if known is not None and known[1].isdisjoint(bindings.variables):
            return known[2]
        rows = []
        for member in self.grounder.members(domain, bindings):
            if not isinstance(member, Tupled) or len(member.items) != len(items):
                raise Misuse(domain, f"each member of this set should be a tuple of {len(items)} items.")
            rows.append(tuple(map(self._cell, member.items, items)))
            if None in rows[-1]:
                return None
        names = frozenset(mentioned_names(domain))
        if names.isdisjoint(bindings.variables):
            self._fixed[id(domain), kinds] = domain, names, rows
        return rows

    def _cell(self, member: Item, item: Item | None) -> Hashable | None:
        """The member as a cell; None if it is no constant."""
        if isinstance(member, Const):
            return member.value
        if isinstance(member, Dated) and isinstance(member.days, Const):
            return member
        if not isinstance(member, BareWord):
            return None
        word = member.expr.name
        is_word = item is None or member.expr.quoted or word not in self.layout.declared
        return word if is_word or self._is_value(word, item) else None

    def _equals(self, item: Item, cell: Hashable, where: Expr, bindings: Bindings) -> Node:
        if isinstance(item, BareWord):
            return self.nodes.const(int(item.expr.name == str(cell)))
        if isinstance(item, Const) and isinstance(cell, str):
            return self.nodes.const(int(item.value == _as_number(cell)))
        try:
            neutral = ast.SetExpr((ast.NameExpr(str(cell)),), line=where.line, column=where.column)
            return self.operations.compare("=", item, self._as_item(cell, item, where), neutral, bindings)
        except Misuse as error:
            raise _BadTableCell(where, str(error), cell) from None

    def _as_item(self, cell: Hashable, item: Item, where: Expr) -> Item:
        """A cell in the type of what it is compared with."""
        if isinstance(cell, Dated):
            return cell
        if isinstance(cell, int | Fraction):
            return self.nodes.const(cell)
        word = str(cell)
        number = _as_number(word)
        if isinstance(item, ir.Node):
            number = _TRUTHS.get(word.lower(), number)
            if number is None:
                raise Misuse(where, f'"{word}" stands where a number, true or false is needed.')
            return self.nodes.const(number)
        if isinstance(item, ClassRef | WordGiven) and item.declaration.values and not self._is_value(word, item):
            if not self._is_value(str(number), item):
                raise not_a_value(word, item.declaration, where)
            word = str(number)
        return BareWord(ast.NameExpr(word, quoted=True))

    def _in_rows(self, items: list[Item], rows: Rows, where: Expr, bindings: Bindings) -> Node:
        equals = partial(self._equals, where=where, bindings=bindings)
        sources = {at: value for at, item in enumerate(items) if (value := self._given_value(item)) is not None}
        has_text = any(isinstance(item, WordGiven) and not item.declaration.values for item in items)
        if not (has_text or len(rows) >= MANY_ROWS) or not self.typed.lie_alike(list(sources.values())):
            return self.constraints.table(items, rows, equals)
        keys = [
            {cell: self._key(items[at], cell, where, bindings) for cell in {row[at]: 0 for row in rows}}
            for at in sources
        ]
        if any(None in column.values() for column in keys):
            return self.constraints.table(items, rows, equals)

        # The tuples of givens that allow the same tuples of the other items share one number in the look-up.
        others = [at for at in range(len(items)) if at not in sources]
        allowed: dict[tuple, dict[tuple[Hashable, ...], None]] = defaultdict(dict)
        for row in rows:
            key = tuple([column[row[at]] for at, column in zip(sources, keys, strict=True)])
            allowed[key][tuple([row[at] for at in others])] = None
        self.nodes.spend(len(rows) // 10)
        numbers: dict[frozenset[tuple[Hashable, ...]], int] = {}
        entries: dict[tuple, int] = {}
        grouped = []
        for key, rests in allowed.items():
            count = len(numbers)
            entries[key] = numbers.setdefault(frozenset(rests), count + 1)
            if len(numbers) > count:
                grouped += [(count + 1, *rest) for rest in rests]
        if not entries:
            return FALSE
        number = self.typed.look_up(list(sources.values()), entries)
        return self.constraints.table([number, *(items[at] for at in others)], grouped, equals)

    def _given_value(self, item: Item) -> ir.GivenValue | None:
        value = item.value if isinstance(item, WordGiven) else item.days if isinstance(item, Dated) else item
        return value if isinstance(value, ir.GivenValue) and self.typed.is_declared(value) else None

    def _key(self, given: Item, cell: Hashable, where: Expr, bindings: Bindings) -> Value | None:
        """A cell as a look-up holds it for this given; None if it cannot, as for a fraction."""
        if isinstance(given, WordGiven) and not given.declaration.values:
            return None if isinstance(cell, Dated) else str(cell)
        self._equals(given, cell, where, bindings)  # refuses what the given could never be
        item = self._as_item(cell, given, where)
        if isinstance(given, WordGiven):
            word = spelling(item)
            return self.typed.code(given, word) if word is not None and self._is_value(word, given) else None
        if isinstance(item, BareWord):
            item = self.nodes.const(dates.days_of(item))
        return whole_number(item.days if isinstance(item, Dated) else item)


class _BadTableCell(Misuse):
    """A cell that its column could never equal."""

    def __init__(self, where: Expr, message: str, cell: Hashable) -> None:
        super().__init__(where, message)
        self.cell = cell


def is_table(expr: Expr) -> bool:
    return isinstance(expr, ast.CallExpr) and expr.function.lower() == "table"


def table_name(expr: ast.CallExpr) -> str:
    """The name in `table("name")`."""
    match expr.operands:
        case (ast.NameExpr(indices=()) as name,):
            return name.name
    raise Misuse(expr, 'table takes the name of a file in quotes, as in table("allowed.csv").')


def _as_number(cell: str) -> Exact | None:
    """A cell with a leading zero, such as a postcode, is no number."""
    return exact(Fraction(cell)) if _NUMBER.fullmatch(cell) else None
