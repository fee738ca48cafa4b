"""The files of `privtune report --paper`: LaTeX tables, PDF figures and a paragraph of method."""

from privtune.results.report.latex.writing import write_paper

__all__ = ["write_paper"]
