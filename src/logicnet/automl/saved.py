"""What the folder of a model from `fit` holds beside its network. The report reads this much without torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Literal
from zlib import crc32

import msgspec

from logicnet.errors import RuleError
from logicnet.io.files import open_text
from logicnet.io.model_folder import SavedModel
from logicnet.language.ast import Document
from logicnet.language.lark_utils import RuleTextError
from logicnet.language.migration import migrate_rules
from logicnet.language.parser import MAX_TEXT, parse
from logicnet.rule_text import SavedText

KIND = "rules"
RULES_FILE = "rules.txt"
TEACHER_FILE = "teaching.txt"

NotNegative = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
MethodName = Literal["plain", "distill", "conditional", "crf", "semantic", "fuzzy", "dl2"]
# What `fit` reported, as JSON values. It describes the model, and no answer depends on it.
Summary = dict[str, Any]


class FitRecord(msgspec.Struct):
    """The part of `model.json` that says how a model came about.

    Attributes:
        method: How the network was trained.
        strength: Multiplies the weight of every soft rule.
        summary: What `fit` reported.
    """

    method: MethodName
    strength: NotNegative
    summary: Summary


def rules_digest(rules: object) -> int:
    """A checksum of the text of some `Rules` or of a `Document`, to notice that a folder's rules were edited."""
    return crc32(str(rules).encode())


class RuleFile:
    """`RULES_FILE` or `TEACHER_FILE` of a saved model.

    Attributes:
        path: Where it is.
        text: Its rules. Those of format version 1 are rewritten to keep the meaning that they had then.
    """

    def __init__(self, saved: SavedModel, name: str) -> None:
        self.path = saved.folder / name
        with open_text(self.path) as stream:
            self._as_saved = stream.read(MAX_TEXT + 1)
        with self.located():
            self.text = SavedText(migrate_rules(self._as_saved) if saved.version == 1 else self._as_saved)

    @cached_property
    def document(self) -> Document:
        """The syntax tree. Parsing a large file takes longer than loading its circuit, so it waits until needed."""
        with self.located():
            return parse(self.text)

    def edited_since(self, summary: Summary) -> bool:
        """Whether these are other rules than `fit` wrote the summary about. Comments and spacing do not count."""
        digest = (summary.get("findings") or {}).get("digest")
        if digest is None or digest == rules_digest(self._as_saved):
            return False
        with self.located():
            return digest != rules_digest(parse(self._as_saved))

    @contextmanager
    def located(self) -> Iterator[None]:
        """Put the file's name in front of any error about rules that is raised inside the block."""
        try:
            yield
        except RuleTextError as error:  # which opens with its line
            raise error.prefixed(f"{self.path}, ") from None
        except RuleError as error:
            raise error.prefixed(f"{self.path}: ") from None
