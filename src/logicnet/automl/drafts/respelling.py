"""Rules in the style of SQL, pandas or plain English, written again in the rule language, to be offered in an error."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from itertools import islice
from pathlib import Path

from logicnet.automl.drafts.unquoted_names import TableNames
from logicnet.errors import Message, RuleError
from logicnet.io.files import PathLike, open_text
from logicnet.language.lark_utils import RuleTextError
from logicnet.language.parser import parse

MOST_OFFERED = 10
LONGEST_LINE = 400
CHARACTERS_READ = 200_000
_NAME = r'(?:[^\W\d]\w*|"[^"]+")'
_WORD = r'(?:\w+|"[^"]*")'
_NOTHING = r'(?:missing|null|empty|blank|none|nan?|"")'
_END = r"(?=\s*(?:$|->|=>|\)|and\b|or\b|then\b))"
_IN_DAYS = {"day": "", "week": " * 7", "hour": " / 24", "minute": " / 1440"}
Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]


def _declarations_apart(match: re.Match[str]) -> str:
    return "; ".join(f"given {each.strip()}" for each in match[1].split(","))


def _as_set(match: re.Match[str]) -> str:
    return f"{match[1]} in {{{', '.join(re.split(r'(?i) +or +', match[2]))}}}"


# For a line that does not parse.
_SYNTAX: tuple[Rewrite, ...] = (
    (r"(?<!\w)['‘]([^'’\"]*)['’](?!\w)", r'"\1"'),
    (r"(^|:\s*)(?:if|when)\s+(.+?)(?:,?\s+then\s+|\s*:\s+)(.+?)\.?$", r"\1\2 -> \3"),
    (r"^([^:]+?)\s+(?:if|when)\s+(.+?)\.?$", r"\2 -> \1"),
    (r"^given\s+(\w+\??\s*:\s*\w+(?:\s*,\s*\w+\??\s*:\s*\w+)+)$", _declarations_apart),
    (r"[$€£]\s?(?=\d)|(?<=\d)\s?[€£]", ""),
    (r"(?<=[<>=] )\d{1,3}(?:,\d{3})+\b|(?<=[<>=])\d{1,3}(?:,\d{3})+\b", lambda match: match[0].replace(",", "")),
    (r"\b\d{1,3}(?:_\d{3})+\b", lambda match: match[0].replace("_", "")),
    (r"\b(\d+) ?(day|week|hour|minute)s?\b", lambda match: match[1] + _IN_DAYS[match[2].lower()]),
    (r"\s+unless\s+", " or "),
    (rf'("[^"]*")\s+in\s+({_NAME})(?:\.str)?\.lower\(\)', r"contains(\2, \1)"),
    (r"\b(\d+(?:\.\d+)?)k\b", lambda match: f"{1000 * float(match[1]):.12g}"),
    (rf"\b(\d+(?:\.\d+)?)\s*%{_END}", lambda match: f"{float(match[1]) / 100:.12g}"),
    (r'(?<![\w"])(\d{4})[-/](\d\d)[-/](\d\d)(?![\w"])', r'date("\1-\2-\3")'),
    (rf"({_NAME})\s+is\s+not\s+{_NOTHING}(?!\w)|({_NAME})\.not(?:na|null)\(\)", r"not missing(\1\2)"),
    (rf"({_NAME})\s+is\s+{_NOTHING}(?!\w)|({_NAME})\.is(?:na|null)\(\)", r"missing(\1\2)"),
    (rf'({_NAME})\s+like\s+"%([^"%]+)%"', r'contains(\1, "\2")'),
    (rf'({_NAME})\s+like\s+"([\w ]+)%"|({_NAME})(?:\.str)?\.startswith\("([\w ]+)"\)', r'matches(\1\3, "^\2\4")'),
    (rf'({_NAME})\s+like\s+"%([\w ]+)"|({_NAME})(?:\.str)?\.endswith\("([\w ]+)"\)', r'matches(\1\3, "\2\4$")'),
    (rf"({_NAME})\s+does\s+not\s+contain\s+({_WORD})", r"not contains(\1, \2)"),
    (rf"({_NAME})\s+(?:contains|has|mentions|includes)\s+({_WORD})", r"contains(\1, \2)"),
    (rf"({_NAME})(?:\.str)?\.contains\(({_WORD})\)", r"contains(\1, \2)"),
    (rf'({_NAME})\s+(?:matches|=?~)\s+("[^"]*")', r"matches(\1, \2)"),
    (rf"({_NAME})\.(?:dt\.)?(year|month|day|hour)\b", r"\2(\1)"),
    (rf"({_NAME})\.isin\((\[[^]]*\])\)", r"\1 in \2"),
    (rf"({_NAME})\s+(?:is\s+)?between\s+(\S+)\s+and\s+(\S+)", r"\2 <= \1 <= \3"),
    (r"\s+(?:is\s+)?(?:before|under|below|less\s+than)\s+", " < "),
    (r"\s+(?:is\s+)?(?:after|over|above|(?:more|greater)\s+than)\s+", " > "),
    (r"\s+is\s+(not\s+)?in\s+", r" \1in "),
    (r"\s+is\s+not\s+", " != "),
    (r"\s+is\s+", " = "),
)
# For any line. These parse, and mean nothing unless the rules declare their words.
_MEANING: tuple[Rewrite, ...] = (
    (r"\b(?:is_?(?:null|nan?|empty|blank|missing)|empty)\(", "missing("),
    (r"\b(?:today|now)\(\)", lambda match: f'date("{date.today()}")'),  # a rule means the same on every day
    (r"\bnot_?(?:null|na)\(", "not missing("),
    (rf'({_NAME})\s*==?\s*(?:null|nan|missing|""){_END}', r"missing(\1)"),
    (rf'({_NAME})\s*(?:!=|<>)\s*(?:null|nan|missing|""){_END}', r"not missing(\1)"),
    (rf"({_NAME})\s+(not\s+)?in\s*\(({_WORD}(?:\s*,\s*{_WORD})+)\)", r"\1 \2in {\3}"),
    (rf"({_NAME})\s*==?\s*((?-i:[A-Z]\w*)(?: +or +(?-i:[A-Z]\w*))+){_END}", _as_set),
    (rf'({_NAME})\s*==?\s*("[^"]*"(?: +or +"[^"]*")+){_END}', _as_set),
)


def respelled(line: str, names: TableNames | None = None) -> str | None:
    """The line as the rule language has it, if it seems to be written in another style or has `names` unquoted.

    >>> respelled("if income < $15,000 or note contains 'fraud' then not approved")
    'income < 15000 or contains(note, "fraud") -> not approved'
    >>> respelled("income < 15000 -> not approved")
    """
    line = re.sub(r'("[^"]*")|#.*', r"\1", line).strip()
    if not 0 < len(line) <= LONGEST_LINE:
        return None
    new = line if names is None else names.quoted(line)
    restyled = _rewritten(new, _SYNTAX)
    if restyled != new and not _parses(new):
        new = restyled if names is None else names.quoted(restyled)  # `cut is Very Good` shows a value only now
    new = _rewritten(new, _MEANING)
    return new if new != line and _parses(new) else None


def _rewritten(line: str, rewrites: tuple[Rewrite, ...]) -> str:
    """What starts inside quotation marks stays as it is."""
    for pattern, replacement in rewrites:
        for match in reversed(list(re.finditer(pattern, line, re.IGNORECASE))):
            if line.count('"', 0, match.start()) % 2 == 0:
                text = replacement(match) if callable(replacement) else match.expand(replacement)
                line = line[: match.start()] + text + line[match.end() :]
    return line


def _parses(line: str) -> bool:
    try:
        parse(line)
    except RuleError:
        return False
    return True


def offered_lines(path: PathLike, names: TableNames | None) -> str:
    """Advice with each line of a rules file that `respelled` can mend; empty if there is none."""
    if not Path(path).is_file():  # a pipe cannot be read again
        return ""
    with open_text(path) as stream:
        lines = stream.read(CHARACTERS_READ).split("\n")
    mended = ((number, new) for number, line in enumerate(lines, 1) if (new := respelled(line, names)))
    return "\n".join(f"Write line {number} like this:\n  {new}" for number, new in islice(mended, MOST_OFFERED))


@contextmanager
def offering_lines(path: PathLike, data: PathLike) -> Iterator[None]:
    """Add `offered_lines` to any error in the text of that file which is raised inside the block.

    `data` is the file that the rules are for.
    """
    try:
        yield
    except RuleTextError as error:
        if advice := offered_lines(path, TableNames.in_file(data)):
            raise RuleTextError(Message(error.message, "\n", advice), rules=error.rules) from None
        raise
