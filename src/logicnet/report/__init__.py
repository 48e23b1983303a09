"""One self-contained HTML page for a saved model of any kind."""

from logicnet.report.page import write_report

__all__ = ["write_report"]
