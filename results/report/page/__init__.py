"""report.html: one page that needs no other file."""

from privtune.results.report.page.filling import write_report

__all__ = ["write_report"]
