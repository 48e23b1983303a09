"""The `logicnet` command: parse, call, print. Heavy imports stay inside the commands."""
