"""Rule text to a `Document`."""

import json
import re
from pathlib import Path

from lark import Tree

from logicnet.errors import RuleError
from logicnet.language.allocation import collector_paused
from logicnet.language.ast import Definition, Document, Expr, Rule, RuleTable
from logicnet.language.declaration_reader import MAX_COLUMNS as MAX_COLUMNS
from logicnet.language.declaration_reader import DeclarationReader
from logicnet.language.definitions import check_definitions
from logicnet.language.expression_reader import (
    ExpressionReader,
    fail,
    name_of,
    names_in,
    number_of,
    subtrees,
    tokens_of,
    where,
)
from logicnet.language.lark_utils import MAX_DEPTH, error_at, parse_tree, unquote

MAX_CHARACTERS = 5_000_000  # outside the tables
MAX_TEXT = 100_000_000
_GRAMMAR = Path(__file__).with_name("rules.lark")
_DAY = r"(?:0?[1-9]|[12][0-9]|3[01])"  # or a month
_YEAR = r"[12][0-9]{3}"
_DATES = (
    rf"{_YEAR}(?P<iso>[-−/.]){_DAY}(?P=iso){_DAY}",  # 2023-06-01
    rf"{_DAY}(?P<local>[-/.]){_DAY}(?P=local)(?:{_YEAR}|[0-9]{{2}})",  # 1/6/2023, 01.06.23
    r"(?:19|20)[0-9]{2}-(?:0[1-9]|1[0-2])",  # 2023-06
    # With a leading zero, which no one writes in arithmetic.
    rf"{_YEAR} ?[-/] ?(?:1[0-2] ?[-/] ?)?0[1-9](?: ?[-/] ?{_DAY})?|0[1-9][-/]{_YEAR}",
)
# What matters before the grammar does: quoted names, comments, brackets, ends of statements, and two mistakes that
# would parse as something else.
_LAYOUT = re.compile(
    r'"(?:[^"\\\n]|\\.)*+"|“[^”\n]*+”|["“]|#[^\n]*|[(\[{}\])\n;]|<-(?!>|\s*[\d.])'
    rf"|(?=[0-9])(?<!\w)(?<![^.]\.)(?P<date>{'|'.join(_DATES)})(?![0-9]|\.[0-9]|[eE][-+]?[0-9])"
)
# The cells of a table are JSON, which is read a hundred times as fast as the grammar could.
_TABLE = re.compile(r'^[ \t]*+table[ \t]++("(?:[^"\\\n]|\\.)*+")[ \t]*+=[ \t]*+(?=\[)', re.MULTILINE)
# What newcomers write, for a line that does not parse.
_HINTS = (
    (r"^\S+\.(rules|txt|cnf)$", "This is read as rule text. For a file, use Rules.load(path)."),
    (r"^let\s", 'A definition reads "let pet = cat or dog", or with parameters "let near(i, j) = abs(i - j) < 2".'),
    (r"^hidden\s", 'Declare as in "hidden label a" or "hidden class carry: 0..1".'),
    (r"\bis\s+(not\s+)?(missing|null|empty|none|nan?)\b", 'Declare it as "given x?", and write "missing(x)".'),
    (r"\w\s+(contains|matches|like)\s", 'Write it as a function: contains(note, "word") or matches(note, "pattern").'),
    (r"\d\s*%\s*($|->|[)<>=,]|and\b|or\b)", '"%" is the remainder of a division. Write 5% as 0.05.'),
    (r"(^|:\s*)if\b|\bthen\b", 'Write "if a then b" as "a -> b".'),
    (r"'", "Quote a name with double quotes."),
    (r"(^|\s)//", 'A comment starts with "#".'),
    (r"(->|,|\band|\bor)$|^(->|and\b|or\b)", "A statement goes on to the next line only inside brackets."),
    (
        r"^(label|class|given|number)(e?s)?[\s:]",
        'Declare as in "label a, b" or "class c: x, y", with double quotes round a name that has a space or a hyphen.',
    ),
    (r"@[^:]*$|^[\d.]+\s*:", 'A weight comes first, and ends in a colon: "name @ 2: a -> b".'),
)


def parse(text: str, context: Document | None = None) -> Document:
    """Parse a rules file. Names are checked later, when the rules are grounded.

    Args:
        context: Other rules whose names the text may use. Their definitions and tables become part of the result.

    >>> print(parse("label a, b; @2: a => b"), end="")
    label a
    label b
    @ 2.0: a -> b
    """
    if not isinstance(text, str):
        raise RuleError(f"Rules are made from text; got {type(text).__name__}. For a file, use Rules.load(path).")
    if len(text) > MAX_TEXT:
        raise RuleError(f"The rules and their tables have more than {MAX_TEXT:,} characters, which is the limit.")
    with collector_paused():
        text, tables = _without_tables(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
        if len(text) > MAX_CHARACTERS + sum(len(table.rows) for table in tables):
            raise RuleError(f"The rules have more than {MAX_CHARACTERS:,} characters, which is the limit.")
        statements = subtrees(parse_tree(_GRAMMAR, _mark_statements(text), _HINTS, chain="iff"))
        definitions = tuple(_definition(tree) for tree in statements if tree.data == "definition")
        known = context or Document((), ())
        definitions = (*known.definitions, *(each for each in definitions if each not in known.definitions))
        tables = (*known.tables, *(table for table in tables if table not in known.tables))
        reader = DeclarationReader(check_definitions(definitions))
        declarations = [each for tree in statements if tree.data == "declaration" for each in reader.read(tree)]
        named_like_words = {definition.name for definition in definitions}
        named_like_words.update(
            declared.name for declared in (*known.declarations, *declarations) if declared.type == "text"
        )
        rules = tuple(_rule(tree, named_like_words) for tree in statements if tree.data == "rule")
    return Document(tuple(declarations), rules, definitions, tables)


def parse_expression(text: str) -> Expr:
    """Parse one formula or term that stands alone.

    >>> print(parse_expression("a+b"))
    a + b
    """
    statements = subtrees(parse_tree(_GRAMMAR, _mark_statements(text), _HINTS, chain="iff"))
    if len(statements) != 1 or statements[0].data != "rule" or len(statements[0].children) != 1:
        raise RuleError(f'"{text}" should be one expression, such as "a + b" or the name of a definition.')
    return ExpressionReader(keep_quotes=True).read(subtrees(statements[0])[0])


def _without_tables(text: str) -> tuple[str, tuple[RuleTable, ...]]:
    """The text with empty lines where its tables stood, and those tables."""
    pieces = []
    tables: dict[str, RuleTable] = {}
    end = 0
    line = 1
    while found := _TABLE.search(text, end):
        pieces.append(text[end : found.start()])
        line += pieces[-1].count("\n")
        name = unquote(found[1])
        if name in tables:
            raise error_at(line, None, f'the table "{name}" is listed twice.')
        try:
            rows, end = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode(text, found.end())
        except json.JSONDecodeError as error:
            raise error_at(error.lineno, error.colno, f'the table "{name}" is not JSON: {error.msg}.') from None
        except RecursionError:
            rows = []
        if not _is_grid(rows):
            raise error_at(line, None, f'the table "{name}" should list its header and rows, all of one length.')
        tables[name] = RuleTable(name, tuple(rows[0]), tuple(map(tuple, rows[1:])))
        pieces.append("\n" * text.count("\n", found.start(), end))
        line += len(pieces[-1])
    return "".join([*pieces, text[end:]]), tuple(tables.values())


def _is_grid(rows: list) -> bool:
    if not rows or not all(isinstance(row, list) and len(row) == len(rows[0]) > 0 for row in rows):
        return False
    return all(isinstance(cell, str) for row in rows for cell in row)


def _mark_statements(text: str) -> str:
    """Drop comments and mark where each statement ends, moving no token off its line and column."""
    text = text.replace("\x1e", " ") + "\n"
    opened: list[int] = []

    def fail(offset: int, message: str) -> RuleError:
        return error_at(text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset), message)

    def mark(match: re.Match[str]) -> str:
        piece = match[0]
        if piece in ('"', "“"):
            raise fail(match.start(), "this quotation mark is never closed.")
        if piece == "<-":  # it would be read as a comparison with a negative, which labels allow too
            raise fail(match.start(), 'there is no "<-". For "a if b" write "b -> a", and to compare write "a < -b".')
        if match["date"]:
            raise fail(
                match.start(),
                f'{piece} looks like a date. Write date("{_as_iso(piece)}"), and declare what it is compared with as '
                'in "given signup: date". If arithmetic is meant, put spaces round its signs, with no leading zeros.',
            )
        if piece in "([{":
            opened.append(match.start())
            if len(opened) > MAX_DEPTH:
                raise fail(match.start(), f"brackets nest more than {MAX_DEPTH} deep, which is the limit.")
        elif piece in ")]}":
            del opened[-1:]
        elif piece in "\n;" and not opened:
            return "\x1e\n" if piece == "\n" else "\x1e"
        return "" if piece[0] == "#" else piece

    marked = _LAYOUT.sub(mark, text)
    if opened:
        raise fail(opened[-1], f'this "{text[opened[-1]]}" is never closed.')
    return marked


def _as_iso(date: str) -> str:
    """The date as year, month and day, or a pattern for that if the order of its parts is not plain."""
    year, *rest = re.findall("[0-9]+", date)
    if len(year) < 4:
        return "YYYY-MM-DD"
    month, day = [*rest, "1"][:2]
    return f"{year}-{month:0>2}-{day:0>2}"


def _definition(tree: Tree) -> Definition:
    token, mark = tokens_of(tree)
    if mark != "=":
        raise fail(mark, f'a definition reads "let {token} = ...".')
    *lists, body = subtrees(tree)
    parameters = tuple(name_of(parameter) for each in lists for parameter in tokens_of(each))
    if len(set(parameters)) < len(parameters):
        raise fail(token, f'two parameters of "{name_of(token)}" have the same name.')
    return Definition(name_of(token), parameters, ExpressionReader(keep_quotes=True).read(body), **where(token))


def _rule(tree: Tree, named_like_words: set[str]) -> Rule:
    """Quotes are kept only if the rule has one of the names from which they tell a word: a definition or a text."""
    *headers, formula = subtrees(tree)
    name = None
    weight = None
    for header in headers:
        for token in tokens_of(header):
            name = name_of(token)
        for written in subtrees(header):
            *minus, token = tokens_of(written)
            if minus:
                raise fail(minus[0], "a weight cannot be negative. Negate the rule instead.")
            weight = float(number_of(token))
    keep_quotes = bool(named_like_words) and not named_like_words.isdisjoint(names_in(formula))
    body = ExpressionReader(keep_quotes).read(formula)
    return Rule(body, name, weight, body.line)
