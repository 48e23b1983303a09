"""What the folder of a model from `fit` holds beside its network. The report reads this much without torch."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from zlib import crc32

import msgspec

from logicnet.errors import RuleError
from logicnet.io.files import open_text
from logicnet.io.model_folder import SavedModel
from logicnet.language.ast import Document
from logicnet.language.migration import migrate_rules
from logicnet.language.parser import MAX_CHARACTERS, parse

KIND = "rules"
RULES_FILE = "rules.txt"
TEACHER_FILE = "teaching.txt"

NotNegative = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
MethodName = Literal["plain", "distill", "conditional", "semantic", "fuzzy", "dl2"]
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


@dataclass(frozen=True)
class RuleFile:
    """A file of rules in a model's folder.

    Attributes:
        path: Where it is.
        text: What it holds.
        document: What that means. A file of format version 1 keeps the meaning that it had then.
    """

    path: Path
    text: str
    document: Document

    @classmethod
    def read(cls, saved: SavedModel, name: str) -> "RuleFile":
        """Read `RULES_FILE` or `TEACHER_FILE`."""
        path = saved.folder / name
        with open_text(path) as stream:
            text = stream.read(MAX_CHARACTERS + 1)
        try:
            document = parse(migrate_rules(text) if saved.version == 1 else text)
        except RuleError as error:
            raise error.prefixed(f"{path}: ") from None
        return cls(path, text, document)

    def edited_since(self, summary: Summary) -> bool:
        """Whether these are other rules than `fit` wrote the summary about. Comments and spacing do not count."""
        digest = (summary.get("findings") or {}).get("digest")
        return digest is not None and digest != rules_digest(self.text) and digest != rules_digest(self.document)
