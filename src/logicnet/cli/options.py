"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[Path, typer.Argument(help="A table, or sentences in CoNLL or JSON Lines.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of the split and of training.")]
ModelOut = Annotated[Path, typer.Option("--out", metavar="DIR", help="Folder to save the model in.")]
ModelIn = Annotated[Path, typer.Argument(metavar="DIR", help="A saved model.")]
FileOut = Annotated[Path, typer.Option("--out", metavar="FILE", help="File to write; its extension picks the format.")]

RulesFile = Annotated[Path | None, typer.Option("--rules", metavar="FILE", help="The rules, a taxonomy, or DIMACS.")]
Target = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN",
        help="A column of answers, which rules need not declare. Add :class, :label, :number or :list to say its kind.",
    ),
]
SinglePath = Annotated[
    bool, typer.Option("--single-path", help="Each row has one path through the taxonomy, from a root to a leaf.")
]
Strength = Annotated[float, typer.Option(min=0, max=1e6, help="Multiplies the weight of every soft rule.")]
Scheme = Annotated[
    str | None, typer.Option(help="Read tagged sentences, with the rules of bio, bioes, bilou, bmes or iob1.")
]

# The fields of `logicnet.io.files.DataFile`.
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Of the data files, such as cp1251. [default: UTF-8, UTF-16 or Windows-1252]"),
]
Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx workbook, by name or by number from 1.")
]
TokenColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Where a CoNLL or JSON file has its tokens: a number or a name.")
]
TagColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Where it has its tags: a number from 1, or a name such as UPOS.")
]
