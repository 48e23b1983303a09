"""`logicnet stl`: check logs against temporal requirements, learn formulas, and apply them."""

import typer

from logicnet.cli.stl import check, fit, predict

app = typer.Typer(help="Temporal logic: check signals, and learn formulas from them.", no_args_is_help=True)
app.command()(check.check)
app.command()(fit.fit)
app.command()(predict.predict)
