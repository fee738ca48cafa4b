"""The views of a search folder: its tables, report.html, and the files for a paper."""
