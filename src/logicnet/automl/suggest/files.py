"""From a data file to a rules file."""

import os
from collections.abc import Sequence
from zlib import crc32

from logicnet.automl.drafts.table_rules import Note
from logicnet.automl.suggest.proposal import Proposal, SuggestOptions
from logicnet.automl.suggest.sentences import for_sentences, holds_sentences
from logicnet.automl.suggest.tables import for_table
from logicnet.errors import InputError, Message, Option
from logicnet.io.files import PathLike, open_text, refuse_overwrite, writing


def suggest_file(
    path: PathLike, targets: Sequence[str], out: PathLike, options: SuggestOptions, note: Note, force: bool = False
) -> Proposal:
    """Propose rules about the `targets` of a table or of tagged sentences, and write them to `out`.

    People edit a rules file, so one that is there is replaced only with `force`, or if nothing in it would be lost.
    """
    refuse_overwrite(out, path)
    read = for_sentences if holds_sentences(path) else for_table
    proposal = read(path, targets, options, note)
    if os.path.isfile(out) and not force:
        with open_text(out) as stream:
            if not is_unedited(stream.read()):
                raise InputError(
                    f"{out}: is there already, and has lines of your own.",
                    hint=Message("Choose another ", Option("out"), ", or give ", Option("force", True), "."),
                )
    with writing(out) as sink:
        sink.write(signed(str(proposal)).encode())
    return proposal


def signed(text: str) -> str:
    """The text with a last line by which to tell whether it was edited."""
    return f"{text}\n# Checksum, by which a later run knows that it may replace this file: {crc32(text.encode()):08x}\n"


def is_unedited(text: str) -> bool:
    """Whether a file is empty, or just as `signed` left it."""
    return not text or text == signed(text.rpartition("\n# Checksum")[0])
