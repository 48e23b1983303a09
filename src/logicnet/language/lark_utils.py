"""Parsing that the rule language and temporal logic share: grammars, quoted names and syntax errors."""

import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from logicnet.errors import RuleError

MAX_DEPTH = 100
TOKENS_BETWEEN_CHECKS = 1000
END = "\x1e"  # stands for the end of a statement, in the text that the grammar sees
COMPARISONS = {"==": "=", "!==": "!=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
OPERATORS = {"−": "-", "×": "*"}


@cache
def grammar(path: Path) -> Lark:
    """The LALR parser of a grammar file, which may `%import common (...)` from this folder."""
    return Lark(path.read_text("utf-8"), parser="lalr", import_paths=[str(Path(__file__).parent)])


class RuleTextError(RuleError):
    """A fault at one place in the text. Its message opens with "line N", so a file's name and a comma may go first."""


def error_at(line: int | None, column: int | None, message: str) -> RuleTextError:
    """An error that opens with its place in the text."""
    if column is None:
        return RuleTextError(f"line {line}: {message}")
    return RuleTextError(f"line {line}, column {column}: {message}")


def parse_tree(path: Path, text: str, hints: Sequence[tuple[str, str]] = (), *, chain: str) -> Tree:
    """Parse `text`, or raise a `RuleError` with the line, the column and what stood there.

    `hints` pairs a pattern with advice. The first pattern that is found in the quoted line adds its advice.
    `chain` names the grammar's rule that groups to the left, with each link a level of nesting.
    """
    try:
        parser = grammar(path).parse_interactive(text)
        token = None
        for count, token in enumerate(parser.iter_parse(), 1):
            if count % TOKENS_BETWEEN_CHECKS == 0 and _plainly_too_deep(parser.parser_state.value_stack, chain):
                raise error_at(
                    token.line, token.column, f"it is nested more than {MAX_DEPTH} deep, which is the limit."
                )
        return parser.feed_eof(token)
    except UnexpectedInput as error:
        raise _syntax_error(error, text, hints) from None


def _plainly_too_deep(unfinished: list[Tree | Token], chain: str) -> bool:
    """A look at the parser's stack, so that millions of levels are refused before they are all read."""
    if len(unfinished) > 40 * MAX_DEPTH:  # no level of nesting leaves 40 parts unfinished
        return True
    for part in unfinished:
        links = 0
        while isinstance(part, Tree) and part.data == chain:
            part = part.children[0]
            links += 1
        if links > MAX_DEPTH:
            return True
    return False


def _syntax_error(error: UnexpectedInput, text: str, hints: Sequence[tuple[str, str]]) -> RuleTextError:
    if isinstance(error, UnexpectedToken) and error.token.strip():
        message = f'did not expect "{error.token}" here.'
    elif isinstance(error, UnexpectedCharacters):
        message = f'did not expect "{error.char}" here.'
    else:
        message = "it stops before it is complete."
    line = text.split("\n")[error.line - 1]
    start = max(error.column - 60, 0)
    shown = line.removesuffix(END)[start : start + 120].replace("\t", " ").replace(END, ";")
    before = line.count(END, 0, error.column - 1)
    statement = line.split(END)[before][:1000].strip()
    for pattern, advice in hints:
        if re.search(pattern, statement, re.I):
            message += f" {advice}"
            break
    return error_at(error.line, error.column, f"{message}\n  {shown}\n  {'^':>{error.column - start}}")


def unquote(token: str) -> str:
    """The name that a NAME or QUOTED token spells. Escapes are JSON's; any other backslash stands for itself."""
    if token[0] not in '"“':
        return str(token)
    return re.sub(r'\\(["\\nrt]|u00[01][0-9a-f])', lambda escape: json.loads(f'"{escape[0]}"'), token[1:-1])


def quote(name: str, reserved: frozenset[str]) -> str:
    """A spelling of `name` that parses back to it. `reserved` holds the grammar's keywords in lower case."""
    return name if is_plain(name, reserved) else in_quotes(name)


def is_plain(name: str, reserved: frozenset[str]) -> bool:
    """Whether `name` may be written without quotes."""
    return bool(re.fullmatch(r"[^\W\d]\w*", name)) and name.lower() not in reserved


def in_quotes(text: str) -> str:
    r"""`text` as a QUOTED token. JSON's \b and \f are avoided, since in a pattern they must stand for themselves."""
    spelled_out = {r"\b": r"\u0008", r"\f": r"\u000c"}
    return re.sub(r"\\.", lambda escape: spelled_out.get(escape[0], escape[0]), json.dumps(text, ensure_ascii=False))
